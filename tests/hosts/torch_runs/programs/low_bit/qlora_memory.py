"""The card's memory after QLoRA steps on a few of Llama-2-7B's layers, with 512 tokens.

The emulator runs only a sample of each launch, so the sizes are real and the values are not.
"""

import ctypes
import json
import sys
from pathlib import Path

import bitsandbytes
import peft
import torch
import transformers


def start_sampling():
    torch.zeros(1, device="cuda")
    maps = Path("/proc/self/maps").read_text().splitlines()
    path = next(line for line in maps if "oldflame-emulator" in line).split(maxsplit=5)[5]
    ctypes.CDLL(path).oldflameEmulatorStartCounting(ctypes.c_uint64(0), ctypes.c_size_t(0))


def on_stream(stream, function):
    def call(*arguments, **options):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            result = function(*arguments, **options)
        torch.cuda.synchronize()
        return result

    return call


def quantised_llama(layers):
    config = transformers.LlamaConfig(num_hidden_layers=layers)
    assert (config.hidden_size, config.intermediate_size, config.vocab_size) == (4096, 11008, 32000)
    with torch.device("meta"):
        shapes = transformers.LlamaForCausalLM(config).state_dict()
    zero = torch.zeros((), dtype=torch.bfloat16)
    quantisation = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16,
    )
    return transformers.LlamaForCausalLM.from_pretrained(
        None,
        config=config,
        state_dict={name: zero.expand(tensor.shape) for name, tensor in shapes.items()},
        quantization_config=quantisation,
        dtype=torch.bfloat16,
        device_map="cuda",
    )


start_sampling()
model = quantised_llama(int(sys.argv[1]))
# A sampled product spoils its stream's counters, which the checks of tokens and labels need. Their
# own stream can only add to the memory.
checking, embedding = torch.cuda.Stream(), model.get_input_embeddings()
embedding.forward = on_stream(checking, embedding.forward)
model.loss_function = on_stream(checking, model.loss_function)
model = peft.prepare_model_for_kbit_training(model)
model = peft.get_peft_model(model, peft.LoraConfig(r=64, target_modules="all-linear")).train()
assert model.is_activation_checkpointing
trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimiser = bitsandbytes.optim.PagedAdamW8bit(trained)
tokens = torch.randint(32000, (1, 512)).cuda()
torch.cuda.reset_peak_memory_stats()
# The second step also holds the optimiser's state.
for _ in range(2):
    model(tokens, labels=tokens).loss.backward()
    optimiser.step()
    optimiser.zero_grad()
free, total = torch.cuda.mem_get_info()
taken = total - free - torch.cuda.memory_reserved() + torch.cuda.max_memory_reserved()
print(json.dumps({"tensors": torch.cuda.max_memory_allocated(), "card": taken}), file=sys.stderr)
