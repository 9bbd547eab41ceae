"""A segment of BERT's hidden states, written durably and read by layer, by us and by libraries."""

import importlib.util
import logging
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness

SHAPE = (13, 15_000, 768)


def ours(folder, hidden, backend, dtype="float16"):
    from layerbank.store.format import FORMAT, text_keys
    from layerbank.store.places import Folder, Marker, write_marker
    from layerbank.store.segments import Piece, open_array, write_segment

    piece = Piece(
        text_keys(["a"]),
        np.array(SHAPE[1:2]),
        {"hidden": hidden},
        {"hidden": tuple(range(SHAPE[0]))},
    )
    write_marker(Folder(folder), Marker(FORMAT, backend))
    manifest = write_segment(Folder(folder), backend, "0" * 32, [piece.asking(dtype)])
    array = open_array(Folder(folder), manifest, "hidden")
    return lambda layer: array.read([layer], np.array([0]), piece.counts)


def library(folder, hidden, pipeline):
    import zarr

    shards, checksum = (SHAPE[0], -(-SHAPE[1] // 64) * 64, SHAPE[2]), zarr.codecs.Crc32cCodec()
    layout = {"chunks": (1, 64, SHAPE[2]), "shards": shards, "compressors": checksum}
    with zarr.config.set({"codec_pipeline.path": pipeline}):
        array = zarr.create_array(
            folder, data=hidden, config={"write_empty_chunks": True}, **layout
        )
    for path in Path(folder).rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
    return lambda layer: array[layer]


def timed(function, *arguments):
    """The result, with the seconds on the clock and those of all threads."""
    start = np.array([time.perf_counter(), time.process_time()])
    result = function(*arguments)
    return result, np.array([time.perf_counter(), time.process_time()]) - start


def notices_damage(read, folder):
    with max(Path(folder).rglob("*"), key=lambda path: path.stat().st_size).open("r+b") as file:
        middle = file.seek(0, os.SEEK_END) // 2
        file.seek(middle)
        byte = file.read(1)[0]
        file.seek(middle)
        file.write(bytes([byte ^ 1]))
    try:
        for layer in range(SHAPE[0]):
            read(layer)
    except Exception:  # each library has its own
        return "yes"
    return "no"


def measure(write, choices, hidden, folder, runs):
    writing, reading = [], []
    for _ in range(runs + 1):  # the first pays for imports
        with tempfile.TemporaryDirectory(dir=folder) as own:
            read, (seconds, _) = timed(write, own, hidden, *choices)
            writing.append(seconds)
            # The first round brings the files into the page cache.
            reading += [timed(read, layer)[1] for layer in [*range(SHAPE[0])] * 2][SHAPE[0] :]
            noticed = notices_damage(read, own)
    speed = hidden.nbytes / statistics.median(writing[1:]) / 1e9
    return (
        f"{speed:.2f} GB/s",
        *(f"{seconds * 1000:.1f} ms" for seconds in np.min(reading, axis=0)),
        noticed,
    )


def main(arguments=None):
    options = harness.parser(__doc__).parse_args(arguments)
    logging.getLogger("layerbank.store.segments").setLevel(logging.ERROR)
    hidden = np.random.default_rng(0).standard_normal(SHAPE, np.float32).astype(np.float16)
    ways = {
        "layerbank, Zarr": (ours, ["zarr"]),
        "layerbank, HDF5": (ours, ["hdf5"]),
        "layerbank, Zarr, compact": (ours, ["zarr", "compact"]),
        "layerbank, HDF5, compact": (ours, ["hdf5", "compact"]),
        "zarr": (library, ["zarr.core.codec_pipeline.BatchedCodecPipeline"]),
    }
    if importlib.util.find_spec("zarrs"):
        ways["zarr with the zarrs pipeline"] = (library, ["zarrs.ZarrsCodecPipeline"])
    rows = [
        [name, *measure(*way, hidden, options.folder, options.runs)] for name, way in ways.items()
    ]
    harness.print_table(
        ["", "Durable write", "Read one layer", "Its CPU time", "Notices a flipped bit"], rows
    )
