"""What the tests of stores and of extraction share."""

import hashlib
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

import layerbank

WORDS = "beans feet roof water cake ice plug whistle sack cat cold hot very the a of on in with over".split()


def sentences(count, seed=0, longest=12):
    """Distinct sentences of mixed length."""
    draw = random.Random(seed)
    return [" ".join([*draw.choices(WORDS, k=draw.randint(1, longest)), f"{seed}.{n}"]) for n in range(count)]


def error(values, expected):
    """The largest relative Frobenius error over the first axis."""
    assert values.shape == expected.shape
    flat = (values - expected).reshape(len(values), -1).astype(np.float64)
    return (np.linalg.norm(flat, axis=1) / np.linalg.norm(expected.reshape(len(values), -1), axis=1)).max()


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
        "pooled": np.stack([view.pooled(n, p) for n in layers for p in ("mean", "first", "last")]),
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
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in files}


def rewrite(path, change):
    """Edit a record, and give it a valid checksum."""
    from layerbank.store.format._records import encode

    record = json.loads(path.read_bytes())["record"]
    change(record)
    path.write_bytes(encode(record))


def python(code, *arguments, **environment):
    """Run code in a fresh interpreter."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=300)


def cli(*arguments):
    from click.testing import CliRunner

    from layerbank.cli import main

    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
