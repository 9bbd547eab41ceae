"""Extraction at ten times the corpus, then a repeat of it, and opening the store to read one row.

The model is untrained, one layer deep and as wide as BERT, so what grows with the corpus is not hidden
behind the forward pass. Segments are cut at 16 MB, to have many. It needs 5 GB of disk.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import WORDS, command


def extraction(text, store, model):
    from layerbank.extract import _worker, extract
    from layerbank.store.segments import _writer

    _writer.SEGMENT_BYTES = 16 * 2**20
    extract(["w1"], store.with_suffix(".warm"), model)  # imports are not timed
    _worker.release()
    start = time.perf_counter()
    extract(text, store, model)
    return time.perf_counter() - start, harness.peak_megabytes()


def first_row(store):
    import layerbank.store

    start = time.perf_counter()
    view = layerbank.open(store).view()
    view.hidden(len(view) // 2)
    return time.perf_counter() - start


def main(arguments=None):
    parser = harness.parser(__doc__)
    parser.add_argument("--sentences", type=int, default=100_000, help="the larger corpus")
    options = parser.parse_args(arguments)
    draw, rows = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        model = harness.fresh(harness.wide_model, Path(folder, "model"))
        for count in (options.sentences // 10, options.sentences):
            text, store = Path(folder, f"{count}.txt"), Path(folder, f"{count}.zarr")
            lines = (
                " ".join(WORDS[i] for i in draw.integers(len(WORDS), size=draw.integers(5, 20)))
                for _ in range(count)
            )
            text.write_text("\n".join(lines))
            seconds, peak = harness.fresh(extraction, text, store, model)
            repeat = statistics.median(
                command("extract", text, store, "-m", model) for _ in range(options.runs)
            )
            opening = statistics.median(harness.fresh(first_row, store) for _ in range(options.runs))
            sizes = [
                f"{count:,}",
                f"{text.stat().st_size / 1e6:.1f} MB",
                len(list((store / "manifests").iterdir())),
            ]
            rows.append(
                [*sizes, f"{seconds:.1f} s", f"{peak:,.0f} MB", f"{repeat:.1f} s", f"{opening:.2f} s"]
            )
    harness.print_table(
        [
            "Sentences",
            "Text",
            "Segments",
            "Extraction",
            "Peak memory",
            "Repeated command",
            "Open and read a row",
        ],
        rows,
    )
    print(f"\n`layerbank --help`: {statistics.median(command('--help') for _ in range(options.runs)):.2f} s")
