"""What the compact type saves, and how far it moves values, each analysis and the word-level probe.

Extracts the first rows of both bundled datasets as float32, and narrows them with `copy`.
Downloads BERT-base and GPT-2, and needs 3 GB of disk.
"""

import json
import logging
import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness

MODELS = {"BERT": "google-bert/bert-base-uncased", "GPT-2": "openai-community/gpt2"}
TYPES = ("float16", "compact")


def with_word_labels(table):
    """Each word, as white space divides them, is labelled by whether it is part of the target."""
    spans, labels = [], []
    for sentence, targets in zip(table["sentence"], table["spans"], strict=True):
        words = [word.span() for word in re.finditer(r"\S+", sentence)]
        starts = [int(span.partition(":")[0]) for span in targets.split()]
        spans.append(" ".join(f"{a}:{b}" for a, b in words))
        labels.append(
            json.dumps(["target" if any(a <= s < b for s in starts) else "other" for a, b in words])
        )
    return table.assign(word_spans=spans, role=labels)


def prepare(folder, model, rows):
    from layerbank import data
    from layerbank.extract import extract
    from layerbank.store import copy

    for name in ("idioms", "verb-nouns"):
        table = with_word_labels(data.read(name).table.head(rows))
        encoder = model == MODELS["BERT"]
        extract(
            table,
            folder / "float32",
            model,
            name=name,
            dtype="float32",
            pad_states=encoder and name == "idioms",
        )
    for dtype in TYPES:
        copy(folder / "float32", folder / dtype, dtype=dtype)
        copy(folder / dtype, folder / f"{dtype}.h5")


def arrays(store, feature):
    """For each layer, a feature of both datasets' sentences, as [row, dimension]."""
    import layerbank

    views = [layerbank.open(store).view(dataset=name) for name in ("idioms", "verb-nouns")]
    for layer in views[0].layers[feature == "attention" :]:
        if feature == "hidden":
            yield np.concatenate(
                [view.to_dask(layer).compute(scheduler="synchronous") for view in views]
            )
        else:
            maps = [sorted(view.iter_attention(layer), key=lambda pair: pair[0]) for view in views]
            yield np.concatenate(
                [weights.reshape(len(weights), -1).T for own in maps for _, weights in own]
            )


def errors(folder, feature):
    """Against float32, in the worst layer: as they are, and with each dimension standardised."""
    found = []
    for exact, near in zip(
        arrays(folder / "float32", feature), arrays(folder / "compact", feature), strict=True
    ):
        exact, moved = exact.astype(float), near.astype(float) - exact
        standardised = np.sqrt(np.mean(np.square(moved / exact.std(axis=0))))
        found.append([np.linalg.norm(moved) / np.linalg.norm(exact), standardised])
    return np.max(found, axis=0)


def sizes(folder):
    """Compact's bytes over float16's."""

    def ratio(pattern):
        paths = [(folder / dtype).glob(pattern) for dtype in TYPES]
        wide, small = (sum(path.stat().st_size for path in own if path.is_file()) for own in paths)
        return small / wide

    wide, small = ((folder / f"{dtype}.h5").stat().st_size for dtype in TYPES)
    heavy = {name: ratio(f"segments/*/{name}/*") for name in ("hidden", "attention")}
    return heavy | {"whole store, Zarr": ratio("**/*"), "whole store, one HDF5 file": small / wide}


def storage(folder):
    rows = {
        f"Bytes against float16: {name}": f"{ratio:.3f}" for name, ratio in sizes(folder).items()
    }
    for feature in ("hidden", "attention"):
        plain, standardised = errors(folder, feature)
        rows[f"Error: {feature}"] = f"{plain:.1e}"
        rows[f"Error, standardised: {feature}"] = f"{standardised:.1e}"
    return rows


def largest_change(wide, small):
    """Over all layers: in what the analysis measures, with its column, and in any p-value."""
    changes = (wide.select_dtypes("floating") - small.select_dtypes("floating")).abs().max()
    if not changes.max():
        return "0"
    measures = changes[~changes.index.str.contains(r"^(?:t|p|effect|ci)(?:_|$)|_margin$")]
    p_values = changes[changes.index.str.contains(r"^p(?:_|$)")]
    change = f"{measures.max():.1e} (`{measures.idxmax()}`)"
    return f"{change}, p {p_values.max():.1e}" if len(p_values) else change


def analyses(folder):
    """Each that applies, with its defaults and with the poolings that read token states."""
    from layerbank import analyze

    rows = {}
    has_padding = any(folder.glob("compact/segments/*/pad_states"))
    for dataset in ("idioms", "verb-nouns"):
        wide, small = (analyze.all(folder / dtype, dataset=dataset) for dtype in TYPES)
        for name, table in wide.items():
            rows[f"`{name}`, {dataset}"] = largest_change(table, small[name])
            if "pooling" not in table or dataset != "idioms":
                continue
            poolings = ["content", "concat"] if has_padding and name != "layers" else ["content"]
            for pooling in poolings:
                analysis = partial(getattr(analyze, name), dataset=dataset, pooling=pooling)
                tables = (analysis(folder / dtype) for dtype in TYPES)
                rows[f"`{name} --pooling {pooling}`"] = largest_change(*tables)
    return rows


def probe(folder):
    from layerbank.classify import evaluate

    options = {
        "label": "role",
        "per_word": True,
        "split": "random",
        "layers": [2, 6, 10],
        "seeds": 1,
    }
    scores = {
        dtype: evaluate(folder / dtype, dataset="idioms", probes="linear", **options).set_index(
            "probe"
        )
        for dtype in TYPES
    }
    lines = {dtype: table.loc["linear"] for dtype, table in scores.items()}
    lines |= {f"{name} baseline": scores["compact"].loc[name] for name in ("majority", "lookup")}
    return {
        f"Accuracy / macro-F1: {name}": f"{line['accuracy']:.4f} / {line['macro_f1']:.4f}"
        for name, line in lines.items()
    }


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("--rows", type=int, default=200, help="of each dataset")
    options = parser.parse_args(arguments)
    logging.getLogger("layerbank").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        folders = {name: Path(temporary) / name for name in MODELS}
        for name, folder in folders.items():
            prepare(folder, MODELS[name], options.rows)
        report(folders)


def report(folders):
    for measure in (storage, analyses, probe):
        columns = [measure(folder) for folder in folders.values()]
        labels = dict.fromkeys(label for column in columns for label in column)
        print()
        harness.print_table(
            ["", *folders], [[label, *(own.get(label, "") for own in columns)] for label in labels]
        )
