"""Whole `extract` commands on a small and a large CSV file, and each command again.

The model is untrained, one layer deep and 16 wide, so that the forward pass hides nothing.
Sentences have 5 to 20 words. A million of them need 2 GB of disk.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import WORDS

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}


def write_corpus(path, count):
    draw = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("id,sentence\n")
        for row, size in enumerate(draw.integers(5, 21, count)):
            words = [WORDS[i] for i in draw.integers(len(WORDS), size=size).tolist()]
            file.write(f"s{row},{' '.join(words)}\n")


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("--sentences", type=int, nargs="+", default=[10_000, 1_000_000])
    options, rows, peaks = parser.parse_args(arguments), [], []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        model = harness.fresh(
            harness.untrained_bert, Path(folder, "model"), vocab_size=len(WORDS) + 5, **SIZES
        )
        for count in options.sentences:
            corpus = Path(folder, f"{count}.csv")
            write_corpus(corpus, count)
            command = [
                "extract",
                corpus,
                corpus.with_suffix(".zarr"),
                "-m",
                model,
                "--no-attention",
            ]
            runs = [harness.usage(*command, "--device", "cpu") for _ in range(2)]
            peaks.append(runs[0][1])
            figures = [f"{seconds:,.1f} s, {peak:,.0f} MB" for seconds, peak in runs]
            rows.append([f"{count:,}", f"{corpus.stat().st_size / 1e6:,.0f} MB", *figures])
    harness.print_table(
        ["Sentences", "CSV file", "`extract`: CPU time, peak", "The same command again"], rows
    )
    print(f"\nThe peak of `extract` grows by {peaks[-1] - peaks[0]:,.0f} MB.")
