"""Runs transformers' GPT-2 and Llama eagerly and compiled, and holds the results to the CPU's.

The emulator prints a line for each launch that it counts, and a line of ours comes before them.
"""

import copy
import ctypes
import json
import sys
from pathlib import Path

import torch
import transformers

CARD = torch.accelerator.current_accelerator().type
LAYERS, WIDTH, VOCABULARY = 3, 32, 64


def emulator():
    maps = Path("/proc/self/maps").read_text().splitlines()
    return ctypes.CDLL(
        next(line for line in maps if "oldflame-emulator" in line).split(maxsplit=5)[5]
    )


def waits():
    emulator().oldflameEmulatorTakeSurvey(survey := (ctypes.c_int64 * 16)())
    return survey[4]


def counted(name, call):
    print(json.dumps({"step": name}), flush=True)
    torch.accelerator.synchronize()
    emulator().oldflameEmulatorStartCounting(ctypes.c_uint64(0), ctypes.c_size_t(0))
    result = call()
    emulator().oldflameEmulatorStopCounting((ctypes.c_int64 * 16)())
    ctypes.CDLL(None).fflush(None)
    return result


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, check_device=False)


def gpt():
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=32,
        n_embd=WIDTH,
        n_layer=LAYERS,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    config.attn_pdrop = config.embd_pdrop = config.resid_pdrop = 0.0
    return transformers.GPT2LMHeadModel(config)


def llama(layers=LAYERS):
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=88,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        pad_token_id=0,
        eos_token_id=None,
    )
    return transformers.LlamaForCausalLM(config)


def train(make):
    """A step is both passes and the optimiser's, which is not compiled."""
    model, tokens = make(), torch.randint(1, VOCABULARY, (2, 32))

    def stepper(device, wrap):
        own, inputs = copy.deepcopy(model).to(device), tokens.to(device)
        # With Adam's default epsilon, rounding decides the step of a gradient that should be zero.
        forward, optimiser = wrap(own), torch.optim.AdamW(own.parameters(), eps=1e-3, fused=True)

        def step():
            optimiser.zero_grad()
            loss = forward(inputs, labels=inputs, use_cache=False).loss
            loss.backward()
            optimiser.step()
            return [loss, *own.parameters(), *(each.grad for each in own.parameters())]

        step()
        return step

    expected = stepper("cpu", lambda each: each)()
    close(counted("eager", stepper(CARD, lambda each: each)), expected)
    close(counted("compiled", stepper(CARD, torch.compile)), expected)


def decoder(model, wrap):
    """It takes a step, and gives the logits."""
    cache = transformers.StaticCache(model.config, max_cache_len=16)
    token = (
        model(torch.tensor([[5, 17, 40]], device=model.device), cache=cache)
        .logits[:, -1:]
        .argmax(-1)
    )
    forward = wrap(model)

    def step():
        logits = forward(token, cache=cache).logits
        token.copy_(logits.argmax(-1))
        return logits

    return step


@torch.no_grad()
def decode():
    for layers in (1, 3):
        model = llama(layers).eval()
        on_cpu = decoder(model, lambda each: each)
        expected = [on_cpu() for _ in range(2)]
        for name, wrap in (("eager", lambda each: each), ("compiled", torch.compile)):
            step = decoder(copy.deepcopy(model).to(CARD), wrap)
            close([step(), counted(f"{name} {layers}", step)], expected)


@torch.no_grad()
def replay():
    model = llama(2).eval()
    on_cpu = decoder(model, lambda each: each)
    step = decoder(
        copy.deepcopy(model).to(CARD), lambda each: torch.compile(each, mode="reduce-overhead")
    )
    # The emulator counts a copy to pageable memory as a wait of its own.
    logits = torch.empty(1, 1, VOCABULARY, pin_memory=True)
    for token in range(5):
        expected, before = on_cpu(), (torch.oldflame.replays(), waits())
        close(logits.copy_(step()), expected)
        # The first token is compiled, and the second is recorded.
        assert token < 2 or (torch.oldflame.replays() - before[0], waits() - before[1]) == (1, 1)


def generate():
    """transformers compiles by itself for a static cache, if the device is named cuda."""
    model, prompts = llama(2).eval(), torch.tensor([[0, 5, 17], [9, 3, 60]])
    options = {"max_new_tokens": 6, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(prompts, attention_mask=prompts.sign(), **options)
    model, prompts = copy.deepcopy(model).to(CARD), prompts.to(CARD)
    if CARD != "cuda":
        model.forward = torch.compile(model.forward, mode="reduce-overhead", fullgraph=True)
    for _ in range(2):
        before = torch.oldflame.replays()
        assert (
            model.generate(prompts, attention_mask=prompts.sign(), **options).tolist()
            == expected.tolist()
        )
        assert torch.oldflame.replays() - before >= 3


JOBS = {"gpt": lambda: train(gpt), "llama": lambda: train(llama)}
JOBS |= {job.__name__: job for job in (decode, replay, generate)}
for name in sys.argv[1:]:
    torch.manual_seed(0)
    torch.compiler.reset()
    JOBS[name]()
