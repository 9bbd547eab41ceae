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
RACE_BOUND = 1e-3  # float16's own rounding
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
    raced_sentences: int  # compared with a synchronous run
    raced_tokens: int  # in each of their batches
    batch_tokens: int  # of the forward pass alone
    mlp_rows: int
    mlp_inputs: int
    mlp_folds: int


FULL = Size(12, 10_000, 2000, 64, 3000, 4096, 16384, 1207, 1536, 28)
REHEARSAL = Size(2, 100, 64, 4, 24, 128, 512, 280, 64, 4)


def generate(count):
    """Sentences about as long as SemEval's, which have 35 tokens on average."""
    draw = np.random.default_rng(0)
    lengths = np.clip(draw.lognormal(3.4, 0.45, count), 3, 200).astype(int)
    return [
        " ".join(harness.WORDS[i] for i in draw.integers(len(harness.WORDS), size=n))
        for n in lengths
    ]


def with_targets(sentences):
    return [{"sentence": text, "spans": f"0:{text.index(' ')}"} for text in sentences]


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

    rows = with_targets(sentences)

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


def extract_in_many_batches(model, device, sentences, store, tokens, *, synchronous):
    """Returns the number of batches."""
    if synchronous:
        os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # before this process starts CUDA
    import torch

    from layerbank.extract import _budget, _copier, _forward, _pipeline, extract

    _budget._BATCH_TOKENS[torch.device(device).type] = tokens
    _copier._BUFFER_BYTES = 8192 * tokens  # so that each batch goes round the ring twice
    if synchronous:
        _pipeline.copier_for = lambda device: _copier.Copier()
    compute, batches = _forward.Forward._compute, []
    _forward.Forward._compute = lambda *given: (batches.append(None), compute(*given))[1]
    extract(with_targets(sentences), store, model, device=device)
    return len(batches)


def row_errors(store, expected):
    """[row]: the largest relative error of its states, maps, pooled vectors or target's vectors."""
    import layerbank
    from layerbank.store import arrays

    def error(own, other):
        own, other = (np.reshape(each, (len(each), -1)).astype(np.float32) for each in (own, other))
        return np.linalg.norm(own - other, axis=1) / np.linalg.norm(other, axis=1)

    def by_layer(view):
        for layer in view.layers:
            yield from (arrays.vectors(view, layer, way) for way in ("mean", "first", "last"))
            yield from (view.targets(layer, kind) for kind in ("contextual", "static"))

    views = [layerbank.open(each).view() for each in (store, expected)]
    found = list(map(error, *map(by_layer, views)))
    for read in ("hidden", "attention"):
        pairs = ([getattr(view, read)(row) for view in views] for row in range(len(views[0])))
        found.append([error(*pair).max() for pair in pairs])
    return np.max(found, axis=0)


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


def race_rows(model, device, size, folder):
    sentences = generate(size.raced_sentences)
    with tempfile.TemporaryDirectory(dir=folder) as own:
        stores = [Path(own, "overlapping"), Path(own, "synchronous")]
        for store in stores:
            given = (model, device, sentences, store, size.raced_tokens)
            batches = harness.fresh(extract_in_many_batches, *given, synchronous=store is stores[1])
        found = harness.fresh(row_errors, *stores)
    unlike = np.count_nonzero(~(found <= RACE_BOUND))
    yield (
        "Rows unlike those of a synchronous run",
        f"{unlike} of {len(found):,}, in {batches} batches (largest error {found.max():.1e})",
        "FAILED" if unlike else "ok",
    )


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
    sentences = generate(size.sentences)
    light = {"tokens": False, "attention": False}

    def run(function, sentences=sentences, **options):
        """Tokens a second, and the rest of what `measure` gives."""
        seconds, *rest = harness.fresh(measure, function, model, device, sentences, folder, options)
        return count_tokens(sentences) / seconds, *rest

    def speed(name, rate):
        return name, f"{rate:,.0f} tokens a second", ""

    def against_the_slower(name, rate, **floors):
        slower = min(floors, key=floors.get)
        share = rate / floors[slower]
        verdict = f"{'meets' if share >= AIM else 'misses'} the aim of {AIM:.0%}"
        return f"{name} against the slower: the {slower}", f"{share:.0%}", verdict

    def forward(precision, **options):
        budget = size.batch_tokens
        tuned = device == "cpu"
        return run("forward_pass", budget=budget, tuned=tuned, precision=precision, **options)[0]

    rate, written, host, on_device, pinned = run("layerbank")
    token_bytes = written / count_tokens(sentences)
    disk = run("raw_writes", size=written)[0]
    yield speed("Raw writes with fsync", disk)
    yield speed("Plain script", run("plain_script", sentences[: size.plain_sentences])[0])
    for precision, full in {"float32": rate, "bfloat16": None}.items():
        full = full or run("layerbank", precision=precision)[0]
        name = f"layerbank in {precision}"
        yield speed(name, full)
        yield f"{name} writes", f"{full * token_bytes / 1e9:.2f} GB a second", ""
        yield speed(f"Forward pass alone in {precision}", floor := forward(precision))
        yield against_the_slower(name, full, model=floor, disk=disk)
        pooled = run("layerbank", precision=precision, **light)[0]
        yield speed(f"{name}, `--no-tokens --no-attention`", pooled)
        yield speed("The forward pass alone, without maps", forward(precision, light=True))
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
            "Races": race_rows,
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
