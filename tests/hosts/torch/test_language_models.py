"""transformers and PEFT."""

import copy

import peft
import pytest
import torch
import transformers
from outside import checkpoint
from training import relative_error

CARD = "oldflame"
PROMPTS = torch.tensor([[0, 0, 5, 17, 40], [9, 3, 77, 21, 8]])


def small_llama():
    config = transformers.LlamaConfig(
        vocab_size=128,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
        pad_token_id=0,
        eos_token_id=None,
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def padded(device):
    return {"input_ids": PROMPTS.to(device), "attention_mask": (PROMPTS != 0).long().to(device)}


@pytest.mark.full
def test_gpt_2_generates_the_cpus_tokens(on_card):
    folder = checkpoint(
        "openai-community/gpt2", "config.json", "model.safetensors", "tokenizer.json"
    )
    prompt = transformers.AutoTokenizer.from_pretrained(folder)("The sea was", return_tensors="pt")
    options = {"max_new_tokens": 10, "do_sample": False, "pad_token_id": 0}
    expected = transformers.GPT2LMHeadModel.from_pretrained(folder).generate(**prompt, **options)
    model = transformers.GPT2LMHeadModel.from_pretrained(folder, device_map=CARD)
    assert model.generate(**prompt.to(CARD), **options).tolist() == expected.tolist()


def test_a_llama_generates_in_bfloat16(on_card, tmp_path):
    small_llama().save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map=CARD)
    assert model.dtype == torch.bfloat16
    reference = copy.deepcopy(model).to("cpu", torch.float32)
    result = model.generate(
        **padded(CARD),
        max_new_tokens=4,
        do_sample=True,
        top_k=20,
        top_p=0.9,
        repetition_penalty=1.1,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = result.sequences.cpu()
    assert tokens.shape == (2, 9)
    mask = torch.cat([PROMPTS != 0, torch.ones(2, 4)], dim=1).long()
    expected = reference(tokens, mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
    assert relative_error([torch.stack(result.logits, dim=1)], [expected[:, 4:-1]]) < 0.03


def test_a_llama_takes_a_lora_step_in_bfloat16(on_card):
    lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(small_llama(), lora)
    reference = copy.deepcopy(model).float()
    model.to(CARD).train()

    def loss_of(each, device):
        labels = PROMPTS.masked_fill(PROMPTS.roll(1, 1) == 0, -100).to(device)
        return each(**padded(device), labels=labels, use_cache=False).loss

    def trained(each):
        return [parameter for parameter in each.parameters() if parameter.requires_grad]

    before = loss_of(model, CARD)
    before.backward()
    loss_of(reference, "cpu").backward()
    assert relative_error(*([p.grad for p in trained(m)] for m in (model, reference))) < 0.05
    torch.nn.utils.clip_grad_norm_(trained(model), 1)
    torch.optim.AdamW(trained(model), lr=0.003).step()
    assert loss_of(model, CARD) < before
