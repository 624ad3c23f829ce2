"""Hugging Face Trainer, saving on SIGTERM and resuming from its last whole checkpoint."""

import signal
import threading
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import gather_object

is_stopped = threading.Event()


class SaveOnSigterm(transformers.TrainerCallback):
    def on_train_begin(self, *_: Any, **__: Any) -> None:
        signal.signal(signal.SIGTERM, lambda *_: is_stopped.set())

    def on_step_end(self, arguments: Any, state: Any, control: Any, **_: Any) -> None:
        # The ranks get the signal at different times, but must all stop after the same step.
        if any(gather_object([is_stopped.is_set()])):
            control.should_save = control.should_training_stop = True


transformers.set_seed(0)
config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1)
model = transformers.GPT2LMHeadModel(config)
data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (640, 8))]
arguments = transformers.TrainingArguments(
    "checkpoints", max_steps=40, save_steps=10, use_cpu=not torch.cuda.is_available()
)
trainer = transformers.Trainer(model, arguments, train_dataset=data, callbacks=[SaveOnSigterm()])

# Trainer writes this file last, so a checkpoint that was cut short lacks it.
whole = [state.parent for state in Path("checkpoints").glob("checkpoint-*/trainer_state.json")]
last = max(whole, key=lambda path: int(path.name.split("-")[1]), default=None)
trainer.train(resume_from_checkpoint=last and str(last))
