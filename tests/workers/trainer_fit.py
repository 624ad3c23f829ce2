"""An ordinary Hugging Face Trainer with a tiny model, which knows nothing of its launcher."""

import json

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

set_seed(0)
config = GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1)
model = GPT2LMHeadModel(config)
data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (64, 8))]
arguments = TrainingArguments(
    "output", use_cpu=True, max_steps=4, save_strategy="no", report_to=[], disable_tqdm=True
)
Trainer(model, arguments, train_dataset=data).train()
weights = torch.nn.utils.parameters_to_vector(model.parameters()).sum().item()
print("\nRESULT", json.dumps({"rank": arguments.process_index, "weights": weights}))
