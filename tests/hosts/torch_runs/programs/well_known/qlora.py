"""QLoRA as its users write it, for any device. It takes a model's folder, and prints its losses."""

import json
import sys

import peft
import torch
import transformers
from tiny_llama import TOKENS

transformers.set_seed(0)
quantisation = transformers.BitsAndBytesConfig(
    load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
)
model = transformers.AutoModelForCausalLM.from_pretrained(
    sys.argv[1], quantization_config=quantisation, device_map="auto"
)
model = peft.prepare_model_for_kbit_training(model)
model = peft.get_peft_model(
    model, peft.LoraConfig(r=32, target_modules="all-linear", task_type="CAUSAL_LM")
)
arguments = transformers.TrainingArguments(
    output_dir="qlora",
    max_steps=5,
    per_device_train_batch_size=len(TOKENS),
    learning_rate=5e-3,
    optim="paged_adamw_8bit",
    gradient_checkpointing=True,
    logging_steps=1,
    report_to="none",
    use_cpu=not torch.cuda.is_available(),
)
sentences = [{"input_ids": tokens, "labels": tokens} for tokens in TOKENS]
trainer = transformers.Trainer(model, arguments, train_dataset=sentences)
trainer.train()
print(json.dumps([entry["loss"] for entry in trainer.state.log_history if "loss" in entry]))
