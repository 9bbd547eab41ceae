"""A sparse site of a million tokens: its size, and the time and memory of what reads it.

The store is written directly, with made-up values. Each word is one token, with 32 of 24,576
features active, and a tag that one of them gives away.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness

FEATURES, ACTIVE, WORDS = 24576, 32, 20


def features(vectors, layer):
    """Each of the 32 stored dimensions chooses one among its own 768 features."""
    from scipy.sparse import csr_array

    each = FEATURES // ACTIVE
    columns = (np.abs(vectors) * 4099).astype(np.int32) % each + each * np.arange(ACTIVE)
    columns[:, 0] = vectors[:, 0] > 0
    bounds = ACTIVE * np.arange(len(vectors) + 1)
    values = 1 + np.abs(vectors).ravel()
    return csr_array((values, columns.ravel(), bounds), shape=(len(vectors), FEATURES))


def build(store, texts):
    import pandas as pd

    from layerbank.data.schema import Schema
    from layerbank.data.table import Dataset, format_spans
    from layerbank.store import format as stored
    from layerbank.store.writing import Piece, SegmentWriter, writing

    draw = np.random.default_rng(0)
    values = draw.normal(size=(1, texts * WORDS, ACTIVE)).astype(np.float16)
    spans = [(5 * at, 5 * at + 4) for at in range(WORDS)]
    words = draw.integers(1000, 10000, (texts, WORDS)).astype(str)
    tags = np.where(values[0, :, 0] > 0, "high", "low").reshape(texts, WORDS)
    table = pd.DataFrame({"id": map(str, range(texts)), "sentence": map(" ".join, words)})
    table["word_spans"] = format_spans(spans)
    table["tag"] = list(map(json.dumps, tags.tolist()))
    schema = Schema.of(table.columns, (), word_columns=("tag",), has_words=True)
    dataset = stored.DatasetInfo.of(Dataset("generated", table, schema=schema))
    tokens = np.zeros((texts * WORDS, 4), np.int32)
    tokens[:, stored.START : stored.STOP + 1] = np.tile(spans, (texts, 1))
    piece = Piece(
        keys=stored.text_keys(table["sentence"]),
        counts=np.full(texts, WORDS),
        arrays={"tokens": tokens, "hidden": values},
        layers={"tokens": (0,), "hidden": (1,)},
    )
    model = harness.toy_model(1, ACTIVE)
    with writing(store) as destination:
        destination.add_model(destination.catalog(), model, ["x"])
        with SegmentWriter(destination.files, destination.backend, model.id) as writer:
            writer.add(piece)
        asked = stored.Extraction(
            model.id, dataset.name, dataset.table, ("hidden",), (1,), "float16", ()
        )
        destination.add_dataset(destination.catalog(), dataset, table, [asked])
        destination.finish()


def measure(job, store):
    """CPU seconds, peak megabytes and the result in brief."""
    import layerbank
    from layerbank import analyze

    start = time.process_time()
    if job == "`store.derive`":
        written = layerbank.store.derive(store, features, name="wide")["bytes"].sum()
        result = f"{written / layerbank.open(store).view().offsets[-1]:.0f} bytes a token"
    elif job == "`view.top`":
        top = layerbank.open(store).view(site="wide").top(1, 1)
        result = f"largest {top['value'][0]:.2f}"
    else:
        ranked = analyze.neurons(store, site="wide", label="tag", per_word=True)
        result = f"best AUC {ranked['auc'].max():.3f}"
    return time.process_time() - start, harness.peak_megabytes(), result


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("--tokens", type=int, default=1_000_000)
    options = parser.parse_args(arguments)
    rows = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        store = Path(folder, "store")
        harness.fresh(build, store, options.tokens // WORDS)
        for job in ("`store.derive`", "`view.top`", "`analyze neurons`"):
            seconds, peak, result = harness.fresh(measure, job, store)
            rows.append([job, f"{seconds:.1f} s", f"{peak:,.0f} MB", result])
    harness.print_table(["Job", "CPU time", "Peak memory", "Result"], rows)
