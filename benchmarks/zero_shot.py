"""The linear probe as a whole command, with 163 zero-shot folds and a tiny model."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness

IDIOMS = 163


def write_table(path, rows):
    generator = np.random.default_rng(0)
    idioms, labels = np.arange(rows) % IDIOMS, generator.integers(2, size=rows)
    # An idiom shares its first word with a few others, and its place hints at the label.
    targets = [f"w{idiom // 4} w{100 + idiom}" for idiom in idioms]
    rests = [" ".join(f"w{i}" for i in row) for row in generator.integers(300, 2000, (rows, 8))]
    leads = generator.random(rows) < 0.25 + labels / 2
    sentences = [
        f"{a} {b}" if first else f"{b} {a}"
        for a, b, first in zip(targets, rests, leads, strict=True)
    ]
    columns = dict.fromkeys(["idiom", "target", "lemmas"], targets)
    pd.DataFrame({"sentence": sentences, "label": labels, **columns}).to_csv(path, index=False)


def cpu_seconds(checkout, *arguments):
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    return harness.usage(*arguments, cwd=checkout, env=environment)[0]


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument(
        "--against", type=Path, help="an earlier checkout of layerbank, to time as well"
    )
    options = parser.parse_args(arguments)
    checkouts = [own.resolve() for own in (options.against, Path(__file__).parents[1]) if own]
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).resolve()
        sizes = {
            "hidden_size": 32,
            "num_hidden_layers": 3,
            "num_attention_heads": 2,
            "intermediate_size": 32,
        }
        model = harness.fresh(harness.untrained_bert, folder / "model", vocab_size=2005, **sizes)
        write_table(folder / "rows.csv", options.rows)
        light = ["--no-tokens", "--no-attention", "--no-masked"]
        cpu_seconds(
            checkouts[0], "extract", folder / "rows.csv", folder / "store", "-m", model, *light
        )
        lines = []
        for number, checkout in enumerate(checkouts):
            out = folder / f"out{number}"
            probe = ["--probe", "linear", "--features", "contextual"]
            seconds = cpu_seconds(
                checkout, "classify", "evaluate", folder / "store", "-o", out, *probe
            )
            accuracy = pd.read_csv(out / "classify.csv")["accuracy"].iloc[-1]
            lines.append([checkout.name, f"{seconds:.1f}", f"{accuracy:.4f}"])
    print(f"{options.rows:,} rows, 4 layers of width 32, {IDIOMS} folds, 5 seeds, one thread\n")
    harness.print_table(["Checkout", "CPU seconds", "Accuracy"], lines)
