"""A Hugging Face Trainer with a tiny model. Each rank notes each step in the file `steps`."""

import os
import time
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class NoteSteps(TrainerCallback):
    def on_step_end(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        with open("steps", "a") as log:
            log.write(
                f"{time.time()} {state.global_step} {arguments.process_index} {os.getpid()}\n"
            )
        time.sleep(0.1)


if __name__ == "__main__":
    model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1))
    data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (64, 8))]
    arguments = TrainingArguments(
        "model", use_cpu=True, max_steps=10**6, save_strategy="no", report_to=[], disable_tqdm=True
    )
    Trainer(model, arguments, train_dataset=data, callbacks=[NoteSteps()]).train()
