"""The cost of the analyses: against extraction, at ten times the corpus, and for 50,000 pairs.

Every measurement runs in a fresh process. `ratios` downloads the three models of the idioms paper.
`reruns` extracts 5,000 rows with BERT-base, into 8 GB. With --keep it does so only the first time.
`scaling` uses generated sentences and an untrained one-layer model as wide as BERT.
It needs 5 GB of disk, and Linux.
"""

import json
import logging
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import WORDS, command, fresh, peak_megabytes, wide_model

MODELS = (
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-uncased",
    "distilbert/distilbert-base-uncased",
)
OPENING = "opening the store, which each of them does"
AGAINST = "Extraction | `analyze all`, tables | With start-up, figures and report"
TEXTS = ("sentence", "paraphrase", "literal_1", "literal_2")
LINEAR = ("similarity", "words", "attention", "shift", "layers")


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
    return seconds, peak_megabytes()


def median_of(runs, name, store, **options):
    measured = [fresh(analysis, name, store, **options) for _ in range(runs)]
    return [statistics.median(values) for values in zip(*measured, strict=True)]


def download(folder, *models):
    (folder / "one.txt").write_text("One sentence, so that no download is timed.\n")
    command("extract", folder / "one.txt", folder / "one.zarr", *models)


def ratios(folder, runs):
    models = [argument for model in MODELS for argument in ("-m", model)]
    download(folder, *models)
    print(f"| Pooling | {AGAINST} |\n|---|---|---|---|")
    for pooling, options in {"mean": [], "concat": ["--pad-states"]}.items():
        store = Path(tempfile.mkdtemp(dir=folder)) / "idioms.zarr"
        extraction = command("extract", "idioms", store, *models, *options)
        print(f"| {pooling} | {against(extraction, store, folder, runs, pooling)} |", flush=True)


def against(extraction, store, folder, runs, pooling="mean"):
    """Table cells: the extraction, and `analyze all` into an empty folder as a share of it."""
    tables, _ = median_of(runs, "all", store, pooling=pooling)
    whole = statistics.median(
        command("analyze", "all", store, "--pooling", pooling, "-o", tempfile.mkdtemp(dir=folder))
        for _ in range(runs)
    )
    shares = (f"{seconds:.1f} s ({seconds / extraction:.1%})" for seconds in (tables, whole))
    return " | ".join([f"{extraction:.0f} s", *shares])


def repeated_idioms(rows):
    """The bundled idioms again and again. Each round's texts end in its number, to be new."""
    import pandas as pd

    from layerbank import data

    table = data.read("idioms").table[["idiom", "target", *TEXTS]]
    rounds = [
        table.assign(**{column: table[column] + f" {number}" for column in TEXTS})
        for number in range(-(-rows // len(table)))
    ]
    return pd.concat(rounds).head(rows)


def reruns(folder, runs, keep, rows, model):
    kept, asked = keep or folder, {"rows": rows, "model": model}
    store, record = kept / "reruns.zarr", kept / "reruns.json"
    if not record.exists():
        if store.exists():  # resuming it would time only the rest
            raise SystemExit(f"{store} is from a run that did not finish. Delete it.")
        kept.mkdir(parents=True, exist_ok=True)
        repeated_idioms(rows).to_csv(folder / "reruns.csv", index=False)
        download(folder, "-m", model)
        seconds = command("extract", folder / "reruns.csv", store, "-m", model)
        record.write_text(json.dumps({"asked": asked, "seconds": seconds}))
    extraction = json.loads(record.read_text())
    if extraction["asked"] != asked:
        raise SystemExit(f"{kept} holds {extraction['asked']}. Give another --keep.")
    print(f"\n| Rows | {AGAINST} |\n|---|---|---|---|")
    print(f"| {rows:,} | {against(extraction['seconds'], store, folder, runs)} |", flush=True)


def generate(folder, rows):
    """Extract a generated corpus. Returns the store, and the text's size in megabytes."""
    import numpy as np
    import pandas as pd

    from layerbank.extract import extract

    model = wide_model(folder / "wide")
    rng = np.random.default_rng(0)
    targets = [WORDS[i] for i in rng.integers(100, size=rows)]

    def sentence(target):
        words = [WORDS[i] for i in rng.integers(100, len(WORDS), rng.integers(4, 14))]
        words.insert(rng.integers(len(words)), target)
        return " ".join(words)

    texts = {name: list(map(sentence, targets)) for name in TEXTS}
    labels = np.where(np.arange(rows) % 10, "idiomatic", "literal")
    table = pd.DataFrame({"target": targets, "label": labels, **texts})
    store = folder / f"generated-{rows}.zarr"
    extract(table, store, model, name="generated", tokens=False)
    return store, len(table.to_csv()) / 1e6


def scaling(folder, runs, rows):
    (small, _), (large, text) = (fresh(generate, folder, size) for size in (rows // 10, rows))
    print(
        f"\n| Analysis | {rows // 10:,} rows | {rows:,} rows ({text:.0f} MB of text) "
        "| Time | Memory |"
    )
    print("|---|---|---|---|---|")
    for name in (*LINEAR, "ranking", OPENING):
        (a, a_peak), (b, b_peak) = (
            median_of(1 if name == "ranking" else runs, name, store) for store in (small, large)
        )
        title = f"{name} (all pairs)" if name == "ranking" else name
        print(
            f"| {title} | {a:.2f} s, {a_peak:.0f} MB | {b:.2f} s, {b_peak:.0f} MB | "
            f"{b / a:.1f} times | {b_peak - a_peak:+.0f} MB |",
            flush=True,
        )


def main(arguments=None):
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=["ratios", "reruns", "scaling"])
    parser.add_argument("--rows", type=int, default=50_000, help="the larger generated corpus")
    parser.add_argument("--rerun-rows", type=int, default=5_000, help="for `reruns`")
    parser.add_argument("-m", "--model", default=MODELS[0], help="for `reruns`")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the store of `reruns` and its extraction time"
    )
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        if options.only in (None, "ratios"):
            ratios(Path(folder), options.runs)
        if options.only in (None, "reruns"):
            reruns(Path(folder), options.runs, options.keep, options.rerun_rows, options.model)
        if options.only in (None, "scaling"):
            scaling(Path(folder), options.runs, options.rows)
