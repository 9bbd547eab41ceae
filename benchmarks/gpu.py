"""The whole GPU path in one run: its tests, its values against the CPU's, its speed and its memory.

It needs no network, since the model is untrained and the sentences are generated. On a GPU it needs
12 GB of disk. `--device simulated` or `cpu` takes the same steps at a small size. The exit status
is 1 if a step fails or a value is out of bounds; speed is only reported.
"""

import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import extraction, harness
from layerbank.errors import LayerbankError

TESTS = sorted(map(str, Path(__file__).parents[1].glob("tests/*/test_gpu.py")))
SURPRISAL_BOUND = 1e-3  # bits, for any token
AIM = 0.9  # of the slower of the forward pass and the disk
# The largest relative error allowed for each --precision and --dtype.
BOUNDS = {
    ("float32", "float32"): 1e-4,
    ("float32", "float16"): 1e-3,
    ("tf32", "float16"): 1e-2,
    ("float16", "float16"): 2e-2,
    ("bfloat16", "float16"): 1e-1,
}


class Size(NamedTuple):
    depth: int
    sentences: int
    plain_sentences: int  # the plain script is slow, and writes twice the bytes
    compared_sentences: int
    batch_tokens: int  # of the forward pass alone
    mlp_rows: int
    mlp_inputs: int
    mlp_folds: int


FULL = Size(12, 10_000, 2000, 64, 16384, 1207, 1536, 28)
REHEARSAL = Size(2, 100, 64, 4, 512, 280, 64, 4)


def generate(count):
    """Sentences about as long as SemEval's, which have 35 tokens on average."""
    draw = np.random.default_rng(0)
    lengths = np.clip(draw.lognormal(3.4, 0.45, count), 3, 200).astype(int)
    return [
        " ".join(harness.WORDS[i] for i in draw.integers(len(harness.WORDS), size=n))
        for n in lengths
    ]


def count_tokens(sentences):
    return sum(len(sentence.split()) + 2 for sentence in sentences)


def prepare(folder, device, depth):
    from layerbank.cluster import choose_device

    return choose_device(device), harness.untrained_bert(folder, head=True, num_hidden_layers=depth)


def measure(name, model, device, sentences, folder, options):
    """Seconds, bytes written, and the peak megabytes of the host, the device and pinned memory."""
    import dask  # noqa: F401  (like the start of CUDA, not to be timed)
    import torch

    torch.zeros(1, device=device)
    result = extraction.measure(name, model, device, sentences, folder, options)
    if not device.startswith("cuda"):
        return *result, None, None
    pinned = torch.cuda.host_memory_stats().get("allocated_bytes.peak", 0)
    return *result, torch.cuda.max_memory_reserved(device) / 1e6, pinned / 1e6


def errors(model, device, sentences, folder, settings):
    """For each setting, the largest relative error of any feature and layer, against the CPU."""
    import layerbank
    from layerbank.store import arrays

    rows = [{"sentence": text, "spans": f"0:{text.index(' ')}"} for text in sentences]

    def stored(device, precision, dtype):
        store = tempfile.mkdtemp(dir=folder)
        layerbank.extract.extract(
            rows, store, model, device=device, precision=precision, dtype=dtype, masked=True
        )
        view = layerbank.open(store).view()
        found = [read(row) for row in range(len(view)) for read in (view.hidden, view.attention)]
        found += [
            arrays.vectors(view, layer, way)
            for layer in view.layers
            for way in ("mean", "first", "last")
        ]
        found += [
            view.targets(n, kind)
            for n in view.layers
            for kind in ("contextual", "masked", "static")
        ]
        return [part for array in found for part in array]

    expected = stored("cpu", "float32", "float32")
    return [
        np.max(
            [
                np.linalg.norm(own - other) / np.linalg.norm(other)
                for own, other in zip(stored(device, *setting), expected, strict=True)
            ]
        )
        for setting in settings
    ]


def surprisal(model, device, sentences, folder):
    """Each token's bits, and the tokens that ran each second."""
    import layerbank

    store, light = (
        tempfile.mkdtemp(dir=folder),
        {"tokens": False, "attention": False, "layers": [0]},
    )
    done = layerbank.extract.extract(
        sentences, store, model, device=device, surprisal=True, **light
    )
    view = layerbank.open(store).view()
    return [view.surprisal(row)[1:-1] for row in range(len(view))], (
        done.tokens / done.seconds
    ).item()


def mlp_seconds(device, size):
    from benchmarks import folds

    vectors, problem = folds.make_problem(size.mlp_rows, size.mlp_inputs, idioms=28, seeds=1)
    return folds.time_mlp(vectors, problem, device, size.mlp_folds)


def test_rows(model, device, size, folder):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS]
    command += ["-p", "tests.simulated_cuda"] * ("LAYERBANK_SIMULATE_CUDA" in os.environ)
    environment = os.environ | {"LAYERBANK_TEST_DEVICE": device}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=environment, stdout=sys.stderr
    )
    yield (
        "Tests",
        " and ".join(Path(path).parent.name for path in TESTS),
        "FAILED" if done.returncode else "ok",
    )


def error_rows(model, device, size, folder):
    settings = [setting for setting in BOUNDS if setting[0] != "tf32" or device.startswith("cuda")]
    found = harness.fresh(
        errors, model, device, generate(size.compared_sentences), folder, settings
    )
    for setting, error in zip(settings, found, strict=True):
        verdict = "ok" if error <= BOUNDS[setting] else "FAILED"
        name = "Error against the CPU, {} stored as {}".format(*setting)
        yield name, f"{error:.1e} (bound {BOUNDS[setting]:.0e})", verdict


def surprisal_rows(model, device, size, folder):
    sentences = generate(size.compared_sentences)
    found, rate = harness.fresh(surprisal, model, device, sentences, folder)
    expected, _ = harness.fresh(surprisal, model, "cpu", sentences[:2], folder)
    error = np.abs(np.concatenate(found[:2]) - np.concatenate(expected)).max()
    verdict = "ok" if error <= SURPRISAL_BOUND else "FAILED"
    yield (
        "Masked surprisal against the CPU",
        f"{error:.1e} bits (bound {SURPRISAL_BOUND:.0e})",
        verdict,
    )
    yield "Masked surprisal", f"{rate:,.0f} tokens a second", ""


def speed_rows(model, device, size, folder):
    sentences, rates = generate(size.sentences), {}

    def row(name, function, sentences=sentences, **options):
        result = harness.fresh(measure, function, model, device, sentences, folder, options)
        rates[name] = count_tokens(sentences) / result[0]
        return (name, f"{rates[name]:,.0f} tokens a second", ""), result

    line, (_, written, host, on_device, pinned) = row("layerbank", "layerbank")
    yield line
    yield row("layerbank `--no-tokens --no-attention`", "layerbank", tokens=False, attention=False)[
        0
    ]
    yield row("Plain script", "plain_script", sentences[: size.plain_sentences])[0]
    yield row(
        "Forward pass alone", "forward_pass", budget=size.batch_tokens, tuned=device == "cpu"
    )[0]
    (name, rate, _), (seconds, *_) = row("Raw writes with fsync", "raw_writes", size=written)
    yield name, f"{rate} ({written / seconds / 1e9:.2f} GB/s)", ""
    slower = min("Forward pass alone", name, key=rates.get)
    share = rates["layerbank"] / rates[slower]
    verdict = f"{'meets' if share >= AIM else 'misses'} the aim of {AIM:.0%}"
    yield f"layerbank against the slower: {slower.lower()}", f"{share:.0%}", verdict
    for name, megabytes in {"host": host, "device": on_device, "pinned": pinned}.items():
        yield (
            f"layerbank's peak {name} memory",
            "needs CUDA" if megabytes is None else f"{megabytes:,.0f} MB",
            "",
        )


def fold_rows(model, device, size, folder):
    yield "MLP, one fold", f"{harness.fresh(mlp_seconds, device, size):.2f} s", ""


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("--device", default="cuda")
    options, start, rows = parser.parse_args(arguments), time.perf_counter(), []
    size, note = REHEARSAL if options.device in ("cpu", "simulated") else FULL, ""
    if options.device == "simulated":
        os.environ["LAYERBANK_SIMULATE_CUDA"], options.device = "1", "cuda:1"
        note = " (simulated on the CPU, so speed and memory say nothing of a GPU)"
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        os.environ.update(HF_HUB_OFFLINE="1", LAYERBANK_CACHE=str(Path(folder, "cache")))
        try:
            device, model = harness.fresh(
                prepare, Path(folder, "model"), options.device, size.depth
            )
        except LayerbankError as error:
            sys.exit(f"{error} To rehearse without a GPU, run `make gpu-check DEVICE=simulated`.")
        steps = {
            "Tests": test_rows,
            "Errors": error_rows,
            "Surprisal": surprisal_rows,
            "Speed": speed_rows,
            "MLP": fold_rows,
        }
        for name, step in steps.items():
            try:
                for row in step(model, device, size, folder):
                    rows.append(row)
                    print(
                        f"[{time.perf_counter() - start:.0f} s]", *row, file=sys.stderr, flush=True
                    )
            except Exception as error:  # time on a GPU is dear, so the other steps still run
                traceback.print_exc()
                rows.append((name, type(error).__name__, "FAILED"))
    tokens = count_tokens(generate(size.sentences))
    corpus = f"{size.sentences:,} sentences, {tokens:,} tokens"
    print(f"\nUntrained BERT, {size.depth} layers, on {device}{note}: {corpus}\n")
    harness.print_table(
        ["", "Result", ""], [*rows, ("The whole check", f"{time.perf_counter() - start:.0f} s", "")]
    )
    if any(verdict == "FAILED" for *_, verdict in rows):
        sys.exit(1)
