"""Ways to get all layers of a model, and their floors. Each returns seconds, less model loading."""

import contextlib
import io
import os
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import torch
import transformers

from benchmarks.harness import peak_megabytes


@dataclass(frozen=True)
class Setting:
    model: str
    device: str
    sentences: list[str]
    folder: Path

    def load(self, dtype="float32", **options):
        model = transformers.AutoModel.from_pretrained(self.model, dtype=dtype, **options)
        return transformers.AutoTokenizer.from_pretrained(self.model), model.to(self.device).eval()

    def time(self, work):
        start = time.perf_counter()
        work()
        if self.device.startswith("cuda"):
            torch.cuda.synchronize(self.device)
        return time.perf_counter() - start


def measure(name, setting, options):
    """Seconds, bytes written and peak megabytes."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        seconds = globals()[name](setting, **options)
    return (
        seconds,
        sum(path.stat().st_size for path in setting.folder.rglob("*") if path.is_file()),
        peak_megabytes(),
    )


def layerbank(setting, shares=True, **options):
    """All of `extract`: reading, checking rows, planning, computing and durable writing."""
    from layerbank.extract import _job, _worker, extract
    from layerbank.extract.models.tokenizer import Tokenizer

    loading = []
    if not shares:
        _job._sharing_order = lambda *arguments: None

    def timed(function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            loading.append((start, time.perf_counter()))
            return result

        return call

    _worker.describe, Tokenizer.__init__ = timed(_worker.describe), timed(Tokenizer.__init__)
    _job._site_widths = timed(
        _job._site_widths
    )  # which imports the model's code ahead of its loading
    store = setting.folder / "store"
    seconds = setting.time(
        lambda: extract(setting.sentences, store, setting.model, device=setting.device, **options)
    )
    outermost = [
        span for span in loading if not any(a < span[0] and span[1] < b for a, b in loading)
    ]
    return seconds - sum(stop - start for start, stop in outermost)


def plain_script(setting):
    """What most people write: batches of 32 in file order, float32 into h5py."""
    tokenizer, model = setting.load(attn_implementation="eager")

    def work():
        with h5py.File(setting.folder / "plain.h5", "w") as file:
            for start in range(0, len(setting.sentences), 32):
                inputs = tokenizer(
                    setting.sentences[start : start + 32], padding=True, return_tensors="pt"
                )
                output = model(
                    **inputs.to(setting.device), output_hidden_states=True, output_attentions=True
                )
                hidden, maps = (
                    torch.stack(x, 1).cpu().numpy()
                    for x in (output.hidden_states, output.attentions)
                )
                for row, length in enumerate(inputs["attention_mask"].sum(1).tolist()):
                    file[f"hidden/{start + row}"] = hidden[row, :, :length]
                    file[f"attention/{start + row}"] = maps[row, :, :, :length, :length]

    return setting.time(work)


def neurox(setting):
    from neurox.data.extraction import transformers_extractor as extractor

    loaded = extractor.get_model_and_tokenizer(setting.model, device=setting.device)
    extractor.get_model_and_tokenizer = lambda *arguments, **options: loaded
    text = setting.folder / "sentences.txt"
    text.write_text("\n".join(setting.sentences), encoding="utf-8")
    arguments = (
        setting.model,
        str(text),
        str(setting.folder / "neurox.hdf5"),
        setting.device,
        "average",
        "hdf5",
    )
    with contextlib.redirect_stdout(io.StringIO()):
        return setting.time(lambda: extractor.extract_representations(*arguments))


def minicons(setting):
    from minicons import cwe

    model = cwe.CWE(setting.model, setting.device)

    def work():
        for start in range(0, len(setting.sentences), 32):
            model.encode_text(setting.sentences[start : start + 32], layer="all")

    return setting.time(work)


def forward_pass(setting, *, budget, tuned=False, precision="float32", light=False):
    """Sorted by length and tokenized beforehand, with all outputs asked for and none kept.

    `tuned` gives the processor layerbank's own gains: oneDNN, and a batch for each core.
    `light` asks for no attention maps, and so lets attention be fused.
    """
    from layerbank.extract._batches import Budget, cut
    from layerbank.extract._pipeline import side_by_side
    from layerbank.extract.models._cpu import speed_up

    tokenizer, model = setting.load(precision, attn_implementation="sdpa" if light else "eager")
    torch.backends.cuda.enable_cudnn_sdp(False)  # as in layerbank, since it plans for each shape
    if tuned and precision == "float32":
        speed_up(model, pack=True)
    ids = sorted(tokenizer(setting.sentences)["input_ids"], key=len, reverse=True)
    lengths = np.array(list(map(len, ids)))
    parts = cut(lengths, np.zeros_like(lengths), Budget(budget, 2**40, 0))
    batches = [
        tokenizer.pad({"input_ids": ids[part]}, return_tensors="pt").to(setting.device)
        for part in parts
    ]

    @torch.inference_mode()
    def call(batch):
        model(**batch, output_hidden_states=True, output_attentions=not light)

    call(batches[0])
    return setting.time(
        lambda: list(side_by_side(call, batches, torch.get_num_threads() if tuned else 1))
    )


def matrix_rate(setting, *, tokens):
    """The time that the model's linear layers need for `tokens`, at the best float32 rate found."""
    _, model = setting.load()
    weights = [
        m.weight
        for name, m in model.named_modules()
        if isinstance(m, torch.nn.Linear) and "pooler" not in name
    ]
    weight, rates = max(weights, key=torch.numel), []
    for rows in (512, 2048) if setting.device == "cpu" else (4096, 16384):
        inputs = torch.randn(rows, weight.shape[1], device=setting.device)
        products = [lambda inputs=inputs: inputs @ weight.T]
        if setting.device == "cpu" and torch.backends.mkldnn.is_available():
            packed = torch.ops.mkldnn._reorder_linear_weight(weight)
            products.append(
                lambda x=inputs, w=packed: torch.ops.mkldnn._linear_pointwise(
                    x, w, None, "none", [], ""
                )
            )
        rates += [
            rows * weight.numel() / min(setting.time(product) for _ in range(20))
            for product in products
        ]
    return tokens * sum(map(torch.numel, weights)) / max(rates)


def raw_writes(setting, *, size):
    """`size` bytes to a plain file, synced. Like layerbank, it frees written pages for speed."""
    block = os.urandom(2**24)

    def work():
        with (setting.folder / "raw").open("wb") as file:
            for start in range(0, size, len(block)):
                file.write(memoryview(block)[: size - start])
                if hasattr(os, "posix_fadvise"):
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            file.flush()
            os.fsync(file.fileno())

    return setting.time(work)
