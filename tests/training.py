"""A tiny language model in training, and the checkpoints that it leaves."""

import shutil
from pathlib import Path

import torch
import transformers as tf


def checkpoints(start, folder, texts, steps):
    """Train the model in `start` on `texts`. Returns {step: its folder, checkpoint-STEP}."""
    model = tf.AutoModelForCausalLM.from_pretrained(start)  # without dropout, so with no seed
    tokenizer = tf.AutoTokenizer.from_pretrained(start)
    tokenizer.pad_token = tokenizer.eos_token
    texts = [tokenizer.bos_token + text for text in texts]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    saved = {}
    for step in range(max(steps) + 1):
        if step in steps:
            saved[step] = shutil.copytree(start, Path(folder, f"checkpoint-{step}"))
            model.save_pretrained(saved[step])
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return saved
