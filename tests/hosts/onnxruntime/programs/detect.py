"""A detector on a camera's frames: detect.py cuda|cpu bound|plain MODEL FRAMES.

It makes the calls that Frigate makes. Most of its models get one bound tensor that is updated for
each frame, and those with NMS inside get plain runs.
"""

import json
import sys

import numpy as np
import onnxruntime as ort

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
where, how, path, count = sys.argv[1:]
options_of = {
    CUDA: {
        "arena_extend_strategy": "kSameAsRequested",
        "use_ep_level_unified_stream": True,
        "device_id": 0,
    }
    | ({"enable_cuda_graph": True} if how == "bound" else {}),
    CPU: {"enable_cpu_mem_arena": False},
}
providers = [name for name in ort.get_available_providers() if name in options_of]
providers = providers if where == "cuda" else [CPU]
session = ort.InferenceSession(
    path, providers=providers, provider_options=[options_of[name] for name in providers]
)
assert session.get_providers() == providers
(image,) = session.get_inputs()
frames = np.random.default_rng(0).random((int(count), *image.shape), np.float32)


def run_bound():
    binding = session.io_binding()
    held = ort.OrtValue.ortvalue_from_numpy(frames[0].copy(), where, 0)
    binding.bind_ortvalue_input(image.name, held)
    for output in session.get_outputs():
        binding.bind_output(output.name, where, 0)
    for index, frame in enumerate(frames):
        if index > 0:
            held.update_inplace(frame)
        session.run_with_iobinding(binding, ort.RunOptions())
        yield binding.copy_outputs_to_cpu()


plain = (session.run(None, {image.name: frame}) for frame in frames)
print(json.dumps([found.tolist() for (found,) in (run_bound() if how == "bound" else plain)]))
