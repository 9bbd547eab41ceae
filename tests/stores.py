"""What the tests of stores and of extraction share."""

import hashlib
import json
import os
import random
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import layerbank
from layerbank.store import arrays

WORDS = (
    "beans feet roof water cake ice plug whistle sack cat cold hot very the a of on in with over"
).split()


def sentences(count, seed=0, longest=12):
    """Distinct sentences of mixed length."""
    draw = random.Random(seed)
    return [
        " ".join([*draw.choices(WORDS, k=draw.randint(1, longest)), f"{seed}.{n}"])
        for n in range(count)
    ]


def error(values, expected):
    """The largest relative Frobenius error over the first axis."""
    assert values.shape == expected.shape
    flat = (values - expected).reshape(len(values), -1).astype(np.float64)
    return (
        np.linalg.norm(flat, axis=1) / np.linalg.norm(expected.reshape(len(values), -1), axis=1)
    ).max()


def everything(store, model=None, dataset=None):
    """Every value that a view of the `sentence` column can give."""
    view = layerbank.open(store).view(model, dataset)
    rows, layers = range(len(view)), view.layers
    values = {
        "text": np.array(view.table.to_numpy().tolist()),
        "tokens": np.concatenate([view.tokens(i) for i in rows]),
        "spans": np.concatenate([view.token_spans(i) for i in rows]),
        "hidden": np.concatenate([view.hidden(i) for i in rows], axis=1),
        "attention": np.concatenate([view.attention(i).ravel() for i in rows]),
        "pooled": np.stack(
            [arrays.vectors(view, n, p) for n in layers for p in ("mean", "first", "last")]
        ),
    }
    if "spans" in view.table:
        for kind in ("contextual", "static", "masked"):
            values[kind] = np.stack([view.targets(layer, kind) for layer in layers])
        values["padded"] = view.padded(layers[-1], np.diff(view.offsets).max())
    return values


def assert_same(values, expected, *, rounding=False):
    assert list(values) == list(expected)
    for name, array in values.items():
        if rounding and array.dtype.kind == "f":
            np.testing.assert_allclose(array, expected[name], rtol=2e-3, atol=1e-4, err_msg=name)
        else:
            np.testing.assert_array_equal(array, expected[name], err_msg=name)


def snapshot(folder):
    """The content and time of every file below a folder."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns)
        for path in files
    }


@contextmanager
def in_format(number):
    """With 2, even the smallest table is written as Parquet, in several groups of rows."""
    from unittest.mock import patch

    from layerbank.store import _tables

    sizes = {"JSON_ROWS": 0, "GROUP_ROWS": 4} if number == 2 else {"JSON_ROWS": _tables.JSON_ROWS}
    with patch.multiple(_tables, **sizes):
        yield


def rewrite(path, change):
    """Edit a record, and give it a valid checksum."""
    from layerbank.store.format._records import encode

    record = json.loads(path.read_bytes())["record"]
    change(record)
    path.write_bytes(encode(record))


def python(code, *arguments, **environment):
    """Run code in a fresh interpreter."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=300
    )


def cli(*arguments):
    from click.testing import CliRunner

    from layerbank.cli import main

    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def handmade(
    store, rows, features=("hidden", "pooled"), *, name="made", texts=(), backend=None, **model
):
    """Write a store with no model. Returns {text: {feature: values}}, made from the text alone.

    A token is up to three characters of a word, or a line break. A causal model has no special
    tokens, and no surprisal for its first token. `model` changes the model's record or the
    dataset's. A text with a context is returned under (context, text). The site `neurons` is 10
    wide.
    """
    from layerbank.data.schema import Schema, word_columns
    from layerbank.data.table import Dataset
    from layerbank.store import format as stored
    from layerbank.store.writing import Piece, SegmentWriter, writing

    table = pd.DataFrame(rows, dtype=str).fillna("")
    table.insert(0, "id", [f"={row}" for row in table.index])
    meanings = {
        key: model.pop(key) for key in ("has_words", "context", "conversations") if key in model
    }
    per_word = word_columns(table) if meanings.get("has_words") else ()
    schema = Schema.of(table.columns, texts, word_columns=per_word, **meanings)
    record = stored.DatasetInfo.of(Dataset(name, table, schema=schema))
    info = _toy_model(**model)
    keys, values = {}, {}
    for column in stored.text_columns(table, record).values():
        for row in np.flatnonzero(column.has_text):
            text, context = column.texts[row], column.contexts[row]
            cell = (context, text) if context else text
            keys[cell], values[cell] = column.keys("text", [row]), _made_up(text, context, info)
    layers = {
        name: stored.feature_named(name).layers_among((0, 1)) for name in ("tokens", *features)
    }
    with writing(store, backend) as destination:
        catalog = destination.catalog()
        destination.add_model(catalog, info, ["x"])
        with SegmentWriter(destination.files, destination.backend, info.id) as writer:
            for text in sorted(values, key=len):
                stored_values = {name: values[text][name] for name in layers}
                writer.add(
                    Piece(
                        keys[text], np.array([len(stored_values["tokens"])]), stored_values, layers
                    )
                )
        asked = stored.Extraction(
            info.id, name, record.table, tuple(features), (0, 1), "float16", ()
        )
        destination.add_dataset(catalog, record, table, [asked])
        destination.finish()
    return values


def _toy_model(causal=False, **settings):
    label = "+".join(["org/toy", *sorted(settings)])
    return layerbank.store.ModelInfo(
        id=layerbank.store.format.digest(label),
        label=label,
        name="org/toy",
        revision="a" * 40,
        local=False,
        precision="float32",
        random_weights=None,
        recipe=1,
        architecture="toy",
        depth=1,
        width=6,
        static_width=6,
        heads=1,
        causal=causal,
        has_mask=True,
        has_pad=True,
        fingerprint=1.0,
        versions={},
        **settings,
    )


def _made_up(text, context, info):
    draw, edge = (
        np.random.default_rng(list((context + text).encode())),
        [] if info.causal else [(0, 0, 0, 1)],
    )
    pieces = [(0, *piece.span(), 0) for piece in re.finditer(r"[^\s\u200b]{1,3}|\n", text)]
    tokens = np.array(edge + pieces + edge, np.int32)
    surprisal = draw.uniform(0, 20, (len(tokens), 1)).astype(np.float32)
    surprisal[0] = surprisal[tokens[:, 3] == 1] = np.nan
    shapes = {"hidden": (2, len(tokens), 6), "pooled": (2, 3, 1, 6), "content": (2, 1, 6)}
    vectors = {name: draw.normal(size=shape).astype(np.float16) for name, shape in shapes.items()}
    shapes = {"neurons": (1, len(tokens), 10), "neurons_pooled": (1, 3, 1, 10)}
    vectors |= {name: draw.normal(size=shape).astype(np.float16) for name, shape in shapes.items()}
    shapes = {"corrected": (), "lens": (2,), "guess_probabilities": (2,), "attribution": (1,)}
    for (name, layers), width in zip(shapes.items(), (1, 1, 5, 2), strict=True):
        vectors[name] = draw.random((*layers, len(tokens), width), np.float32) + 0 * surprisal
    guesses = np.where(np.isnan(surprisal), -1, draw.integers(2, size=(2, len(tokens), 5))).astype(
        np.int32
    )
    return vectors | {"tokens": tokens, "surprisal": surprisal, "guesses": guesses}
