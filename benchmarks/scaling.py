"""What grows with the corpus: opening a store to read one row, on disk and over HTTP, and `copy`.

The stores are written directly, with made-up values of a narrow model, in segments of 300
sentences. A million sentences need 4 GB of disk.
"""

import logging
import statistics
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import WORDS, command

PROGRAM = (
    "import sys, layerbank; view = layerbank.open(sys.argv[1]).view(); view.hidden(len(view) // 2)"
)
DEPTH, WIDTH, SEGMENT_TEXTS = 12, 4, 300


def sentences(count):
    draw = np.random.default_rng(0)
    for size in draw.integers(5, 20, count):
        yield " ".join([WORDS[i] for i in draw.integers(len(WORDS), size=size).tolist()])


def build(store, count):
    import pandas as pd

    from layerbank.data.table import Dataset
    from layerbank.store import format as stored
    from layerbank.store.segments import write_segment
    from layerbank.store.writing import Piece, writing

    table = pd.DataFrame({"id": map(str, range(count)), "sentence": sentences(count)})
    dataset, layers = stored.DatasetInfo.of(Dataset("generated", table)), tuple(range(DEPTH + 1))
    model = harness.toy_model(DEPTH, WIDTH)
    values = (
        np.random.default_rng(0)
        .normal(size=(len(layers), 21 * SEGMENT_TEXTS, WIDTH))
        .astype(np.float16)
    )
    with writing(store) as destination:
        destination.add_model(destination.catalog(), model, ["x"])
        for start in range(0, count, SEGMENT_TEXTS):
            texts = table["sentence"].iloc[start : start + SEGMENT_TEXTS].tolist()
            counts = np.array([text.count(" ") + 3 for text in texts])
            arrays = {
                "tokens": np.zeros((counts.sum(), 4), np.int32),
                "hidden": values[:, : counts.sum()],
            }
            piece = Piece(
                stored.text_keys(texts), counts, arrays, {"tokens": (0,), "hidden": layers}
            )
            write_segment(destination.files, destination.backend, model.id, [piece])
        asked = stored.Extraction(
            model.id, dataset.name, dataset.table, ("hidden",), layers, "float16", ()
        )
        destination.add_dataset(destination.catalog(), dataset, table, [asked])
        destination.finish()


def program(store):
    return harness.seconds(subprocess.run, [sys.executable, "-c", PROGRAM, str(store)], check=True)


def traffic(store):
    """The requests and bytes of the program over HTTP."""
    from werkzeug.serving import make_server
    from werkzeug.utils import send_from_directory
    from werkzeug.wrappers import Request

    @Request.application
    def application(request):
        sizes.append(0)
        response = send_from_directory(store, request.path.lstrip("/"), request.environ)
        sizes[-1] += response.content_length
        return response

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    sizes, server = [], make_server("127.0.0.1", 0, application)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    program(f"http://127.0.0.1:{server.server_port}")
    server.shutdown()
    return f"{len(sizes)}, {sum(sizes) / 1e6:.1f} MB"


def copying(store):
    from layerbank.store import copy

    seconds = harness.seconds(copy, store, store.with_suffix(".copy"))
    return f"{seconds:.1f} s, {harness.peak_megabytes():,.0f} MB"


def store_rows(folder, counts, runs):
    stores = [folder / f"made-{count}.zarr" for count in counts]
    for store, count in zip(stores, counts, strict=True):
        harness.fresh(build, store, count)
    # In turn, so that a busy machine slows both alike.
    times = np.median([[program(store) for store in stores] for _ in range(3 * runs)], axis=0)
    for store, count, seconds in zip(stores, counts, times, strict=True):
        size = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
        described = [
            f"{count:,}",
            f"{size / 1e6:,.0f} MB",
            f"{len(list(store.glob('manifests/*'))):,}",
        ]
        opening = f"{seconds:.2f} s ({seconds / times[0]:.2f})"
        yield [
            *described,
            opening,
            traffic(store),
            harness.fresh(copying, store),
            traffic(store.with_suffix(".copy")),
        ]


def main(arguments=None):
    parser = harness.parser(__doc__)
    parser.add_argument("--sentences", type=int, default=1_000_000, help="the larger corpus")
    options = parser.parse_args(arguments)
    counts = min(10_000, options.sentences // 10), options.sentences
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        rows = list(store_rows(Path(folder), counts, options.runs))
    header = "Sentences|Store|Segments|Open and read a row|Over HTTP|`copy`|The copy over HTTP"
    harness.print_table(header.split("|"), rows)
    print()
    start_up = statistics.median(command("--help") for _ in range(options.runs))
    print(f"`layerbank --help`: {start_up:.2f} s")
