"""kokoro-onnx says a syllable, on the providers that it chooses: speak.py MODEL FOLDER."""

import json
import sys
from pathlib import Path

import numpy as np
from kokoro_onnx import Kokoro

voices = Path(sys.argv[2], "voices.npz")
style = np.random.default_rng(0).normal(0, 0.1, (1, 1, 256))
np.savez(voices, made_up=style.astype(np.float32))
kokoro = Kokoro(sys.argv[1], str(voices))
audio, _ = kokoro.create("a", "made_up", speed=2.0, is_phonemes=True, trim=False)
print(json.dumps({"providers": kokoro.sess.get_providers(), "audio": audio.tolist()}))
