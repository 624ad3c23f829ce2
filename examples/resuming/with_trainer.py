"""Hugging Face Trainer, resuming from its last whole checkpoint."""

from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

set_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1))
data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (640, 8))]
arguments = TrainingArguments(
    "checkpoints", max_steps=40, save_steps=10, use_cpu=not torch.cuda.is_available()
)

# Trainer writes this file last, so a checkpoint that was cut short lacks it.
whole = [state.parent for state in Path("checkpoints").glob("checkpoint-*/trainer_state.json")]
last = max(whole, key=lambda path: int(path.name.split("-")[1]), default=None)
Trainer(model, arguments, train_dataset=data).train(resume_from_checkpoint=last and str(last))
