"""The linear probe on the words of a sparse site: the time and memory of the whole command.

An untrained, narrow BERT reads generated sentences whose words follow Zipf's law. Each feature is
a bucket of a locality-sensitive hash, so that, as in an autoencoder, some are a thousand times as
common as others, and a word has its usual ones. A word's tag is its own in nine uses out of ten.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import layerbank
from benchmarks import harness
from layerbank import results

FEATURES = 24_576
ACTIVE = 32
WIDTH = 32
SENTENCE_WORDS = 25
_BITS = 12  # of a hash


def features(vectors: np.ndarray, layer: int) -> sparse.csr_array:
    planes = np.random.default_rng(0).standard_normal((WIDTH, ACTIVE * _BITS), np.float32)
    sides = (vectors @ planes).reshape(len(vectors), ACTIVE, _BITS)
    buckets = FEATURES // ACTIVE
    columns = (sides > 0) @ 2 ** np.arange(_BITS) % buckets + buckets * np.arange(ACTIVE)
    starts = np.arange(len(vectors) + 1) * ACTIVE
    cells = np.abs(sides).mean(axis=2).ravel(), columns.ravel(), starts
    return sparse.csr_array(cells, shape=(len(vectors), FEATURES))


def corpus(tokens: int, tags: int, own_split: bool) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    shape = tokens // SENTENCE_WORDS, SENTENCE_WORDS
    frequencies = 1 / np.arange(1, len(harness.WORDS) + 1)
    words = generator.choice(len(frequencies), shape, p=frequencies / frequencies.sum())
    labels = np.where(generator.random(shape) < 0.9, words, generator.integers(tags, size=shape))
    names = np.array([f"t{tag}" for tag in range(tags)])
    table = pd.DataFrame(
        {"words": np.array(harness.WORDS)[words].tolist(), "tag": names[labels % tags].tolist()}
    )
    if own_split:
        table["split"] = np.resize(["train"] * 8 + ["dev", "test"], len(table))
    return table


def make_store(folder: Path, table: pd.DataFrame) -> Path:
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "vocab_size": len(harness.WORDS) + 5}
    model = harness.untrained_bert(
        folder / "model", num_hidden_layers=1, num_attention_heads=1, **sizes
    )
    store = folder / "store.zarr"
    layerbank.extract.extract(table, store, model, layers=[1], attention=False, device="cpu")
    layerbank.store.derive(store, features, name="features", layers=[1])
    return store


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("--tokens", type=int, default=1_000_000)
    parser.add_argument("--tags", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--random", action="store_true", help="five folds, and no split of 8:1:1")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        table = corpus(options.tokens, options.tags, own_split=not options.random)
        store = harness.fresh(make_store, folder, table)
        seconds, megabytes = harness.usage(
            *("classify", "evaluate", store, "-o", folder / "out", "--site", "features"),
            *("--per-word", "--label", "tag", "--seeds", options.seeds),
        )
        scores = results.load(folder / "out", "classify").set_index("probe")["accuracy"]
    print(f"{options.tokens:,} words, {ACTIVE} of {FEATURES:,} features, {options.tags} tags\n")
    line = [f"{seconds:.0f}", f"{megabytes:,.0f}", *scores.map("{:.3f}".format)]
    harness.print_table(["CPU seconds", "Peak MB", *scores.index], [line])
