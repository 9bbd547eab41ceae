"""`view.batches` beside reading a layer in order: speed, peak memory, and how well labels mix.

The store is written directly, with one layer of made-up values. Its rows are sorted by label, and
stored as `extract` stores them: by length within each 8,192 rows.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness

WIDTH, SIZE, WINDOW = 768, 4096, 8192


def build(store, gigabytes, backend):
    import pandas as pd

    from layerbank.data.table import Dataset
    from layerbank.store import format as stored
    from layerbank.store.writing import Piece, SegmentWriter, writing

    draw = np.random.default_rng(0)
    counts = draw.integers(10, 41, round(gigabytes * 1e9 / (2 * WIDTH * 25)))
    names = list(map(str, range(len(counts))))
    table = pd.DataFrame({"id": names, "sentence": names})
    dataset, layers = (
        stored.DatasetInfo.of(Dataset("generated", table)),
        {"tokens": (0,), "hidden": (1,)},
    )
    model = harness.toy_model(1, WIDTH)
    values, keys = (
        draw.normal(size=(1, 41 * 256, WIDTH)).astype(np.float16),
        stored.text_keys(names),
    )
    order = np.lexsort((counts, np.arange(len(counts)) // WINDOW))
    with writing(store, backend) as destination:
        destination.add_model(destination.catalog(), model, ["x"])
        with SegmentWriter(destination.files, destination.backend, model.id) as writer:
            for rows in np.array_split(order, len(order) // 256 + 1):
                ends = np.cumsum(counts[rows])
                tokens = np.zeros((ends[-1], 4), np.int32)
                tokens[np.r_[ends - counts[rows], ends - 1], stored.SPECIAL] = 1
                arrays = {"tokens": tokens, "hidden": values[:, : ends[-1]]}
                writer.add(Piece(keys[rows], counts[rows], arrays, layers))
        asked = stored.Extraction(
            model.id, dataset.name, dataset.table, ("hidden",), (1,), "float16", ()
        )
        destination.add_dataset(destination.catalog(), dataset, table, [asked])
        destination.finish()


def read(store, shuffled):
    """A pass's seconds and peak megabytes, and the spread of a label's share among the batches."""
    import layerbank
    from layerbank.store import arrays

    view, start = layerbank.open(store).view(), time.perf_counter()
    if shuffled:
        batches = (rows for _, rows, _ in view.batches(1, SIZE, positions=True))
    else:
        batches = (block.rows for block in arrays.vector_blocks(view, 1, "token"))
    shares = [np.mean(rows < len(view) // 2) for rows in batches]
    return time.perf_counter() - start, harness.peak_megabytes(), np.std(shares[:-1])


def main(arguments=None):
    parser = harness.parser(__doc__)
    parser.add_argument("--gigabytes", type=float, default=4, help="the layer's size on disk")
    parser.add_argument("--backend", choices=["zarr", "hdf5"], default="zarr")
    options, rows = parser.parse_args(arguments), []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        harness.fresh(build, Path(folder, "store"), options.gigabytes, options.backend)
        for name, shuffled in [("In order", False), ("`view.batches`", True)]:
            runs = [
                harness.fresh(read, Path(folder, "store"), shuffled) for _ in range(options.runs)
            ]
            seconds, peak, spread = map(statistics.median, zip(*runs, strict=True))
            rows.append([name, f"{seconds:.1f} s", f"{peak:,.0f} MB", f"{spread:.3f}"])
    harness.print_table(
        ["Reading", "One pass", "Peak memory", "SD of a label's share of a batch"], rows
    )
    print(f"\nA full shuffle would give an SD of {0.5 / SIZE**0.5:.3f}.")
