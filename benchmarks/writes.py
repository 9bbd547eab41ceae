"""One segment of BERT's hidden states, written durably and read by layer: our code against the libraries'."""

import importlib.util
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness

SHAPE = (13, 15_000, 768)


def ours(folder, hidden, backend):
    from layerbank.store.format._keys import text_keys
    from layerbank.store.places._files import Folder
    from layerbank.store.segments._segment import Piece, open_array, write_segment

    piece = Piece(
        text_keys(["a"]), np.array(SHAPE[1:2]), {"hidden": hidden}, {"hidden": tuple(range(SHAPE[0]))}
    )
    manifest = write_segment(Folder(folder), backend, "0" * 32, [piece])
    return lambda layer: open_array(Folder(folder), manifest, "hidden").read(
        [layer], np.array([0]), piece.counts
    )


def library(folder, hidden, pipeline):
    import zarr

    if pipeline:
        zarr.config.set({"codec_pipeline.path": pipeline})
    shards, checksum = (SHAPE[0], -(-SHAPE[1] // 64) * 64, SHAPE[2]), zarr.codecs.Crc32cCodec()
    layout = {"chunks": (1, 64, SHAPE[2]), "shards": shards, "compressors": checksum}
    array = zarr.create_array(folder, data=hidden, config={"write_empty_chunks": True}, **layout)
    for path in Path(folder).rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
    return lambda layer: array[layer]


def measure(write, choice, folder, runs):
    hidden = np.random.default_rng(0).standard_normal(SHAPE, np.float32).astype(np.float16)
    times = []
    for _ in range(runs + 1):  # the first pays for imports
        with tempfile.TemporaryDirectory(dir=folder) as own:
            start = time.perf_counter()
            read = write(own, hidden, choice)
            writing = time.perf_counter() - start
            for _ in range(2):  # the first round brings every contender's files into the page cache
                start = time.perf_counter()
                for layer in range(SHAPE[0]):
                    read(layer)
            times.append((writing, (time.perf_counter() - start) / SHAPE[0]))
    writing, reading = map(statistics.median, zip(*times[1:], strict=True))
    return f"{hidden.nbytes / writing / 1e9:.2f} GB/s", f"{reading * 1000:.0f} ms"


def main(arguments=None):
    options = harness.parser(__doc__).parse_args(arguments)
    ways = {"layerbank, Zarr": (ours, "zarr"), "layerbank, HDF5": (ours, "hdf5"), "zarr": (library, None)}
    if importlib.util.find_spec("zarrs"):
        ways["zarr with the zarrs pipeline"] = (library, "zarrs.ZarrsCodecPipeline")
    rows = [[name, *harness.fresh(measure, *way, options.folder, options.runs)] for name, way in ways.items()]
    harness.print_table(["", "Durable write", "Read one layer"], rows)
