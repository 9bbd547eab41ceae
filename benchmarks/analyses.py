"""The cost of the analyses: against extraction, at ten times the corpus, and for ranking 50,000 pairs.

    python -m benchmarks.analyses [--only ratios|scaling] [--folder DIR]

Every measurement runs in a fresh process. `ratios` downloads the three models of the idioms paper.
`scaling` uses generated sentences and an untrained one-layer model as wide as BERT.
It needs 5 GB of disk, and Linux.
"""

import argparse
import logging
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

MODELS = (
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-uncased",
    "distilbert/distilbert-base-uncased",
)
OPENING = "opening the store, which each of them does"
LINEAR = ("similarity", "words", "attention", "shift", "layers")
WORDS = [f"w{number}" for number in range(2000)]


def command(*arguments):
    """The seconds that a whole `layerbank` command takes."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "layerbank", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def fresh(function, *arguments, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def analysis(name, store, **options):
    """Seconds after imports, and peak megabytes, of one analysis that writes its tables."""
    import layerbank
    from layerbank import analyze

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        if name == OPENING:
            layerbank.open(store).view().take([0]).pooled(0)
        else:
            getattr(analyze, name)(store, out=out, **options)
        seconds = time.perf_counter() - start
    # Not getrusage, whose peak starts at that of the parent process.
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return seconds, int(kilobytes) * 1024 / 1e6


def median_of(runs, name, store, **options):
    measured = [fresh(analysis, name, store, **options) for _ in range(runs)]
    return [statistics.median(values) for values in zip(*measured, strict=True)]


def ratios(folder, runs):
    models = [argument for model in MODELS for argument in ("-m", model)]
    (folder / "one.txt").write_text("One sentence, so that no download is timed.\n")
    command("extract", folder / "one.txt", folder / "one.zarr", *models)
    print("| Pooling | Extraction | `analyze all`, tables | With start-up, figures and report |")
    print("|---|---|---|---|")
    for pooling, options in {"mean": [], "concat": ["--pad-states"]}.items():
        store = Path(tempfile.mkdtemp(dir=folder)) / "idioms.zarr"
        extraction = command("extract", "idioms", store, *models, *options)
        tables, _ = median_of(runs, "all", store, pooling=pooling)
        whole = statistics.median(
            command("analyze", "all", store, "--pooling", pooling, "-o", tempfile.mkdtemp(dir=folder))
            for _ in range(runs)
        )
        shares = " | ".join(f"{seconds:.1f} s ({seconds / extraction:.1%})" for seconds in (tables, whole))
        print(f"| {pooling} | {extraction:.0f} s | {shares} |", flush=True)


def generate(folder, rows):
    """Extract a generated corpus of `rows` rows. Returns the store, and the text's size in megabytes."""
    import numpy as np
    import pandas as pd
    import torch
    import transformers

    from layerbank.extract import extract

    model = folder / "wide"
    if not model.exists():
        transformers.logging.disable_progress_bar()
        vocabulary = {
            word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
        }
        transformers.BertTokenizer(vocab=vocabulary, model_max_length=512).save_pretrained(model)
        torch.manual_seed(0)
        config = transformers.BertConfig(
            vocab_size=len(vocabulary), num_hidden_layers=1, intermediate_size=16
        )
        transformers.BertModel(config).save_pretrained(model)

    rng = np.random.default_rng(0)
    targets = [WORDS[i] for i in rng.integers(100, size=rows)]

    def sentence(target):
        words = [WORDS[i] for i in rng.integers(100, len(WORDS), rng.integers(4, 14))]
        words.insert(rng.integers(len(words)), target)
        return " ".join(words)

    texts = {
        name: list(map(sentence, targets)) for name in ("sentence", "paraphrase", "literal_1", "literal_2")
    }
    labels = np.where(np.arange(rows) % 10, "idiomatic", "literal")
    table = pd.DataFrame({"target": targets, "label": labels, **texts})
    store = folder / f"generated-{rows}.zarr"
    extract(table, store, [str(model)], name="generated", tokens=False)
    return store, len(table.to_csv()) / 1e6


def scaling(folder, runs, rows):
    (small, _), (large, text) = (fresh(generate, folder, size) for size in (rows // 10, rows))
    print(f"\n| Analysis | {rows // 10:,} rows | {rows:,} rows ({text:.0f} MB of text) | Time | Memory |")
    print("|---|---|---|---|---|")
    for name in (*LINEAR, "ranking", OPENING):
        (a, a_peak), (b, b_peak) = (
            median_of(1 if name == "ranking" else runs, name, store) for store in (small, large)
        )
        print(
            f"| {name}{' (all pairs)' * (name == 'ranking')} | {a:.2f} s, {a_peak:.0f} MB | "
            f"{b:.2f} s, {b_peak:.0f} MB | {b / a:.1f} times | {b_peak - a_peak:+.0f} MB |",
            flush=True,
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["ratios", "scaling"])
    parser.add_argument("--folder", type=Path, help="keep the stores here (default: a temporary folder)")
    parser.add_argument("--runs", type=int, default=3, help="take medians of this many runs")
    parser.add_argument("--rows", type=int, default=50_000, help="the larger generated corpus")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if options.only != "scaling":
            ratios(folder, options.runs)
        if options.only != "ratios":
            scaling(folder, options.runs, options.rows)


if __name__ == "__main__":
    main()
