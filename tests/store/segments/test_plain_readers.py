"""Shards and chunks are written and read by our own code, so the libraries are the independent answer."""

import h5py
import numpy as np
import pytest
import zarr

from layerbank.store.format._keys import text_keys
from layerbank.store.places._files import Folder
from layerbank.store.segments._segment import Piece, open_array, verify_segment, write_segment


@pytest.mark.parametrize("backend", ["zarr", "hdf5"])
@pytest.mark.parametrize("seed", range(6))
def test_any_pieces_read_the_same_here_and_with_the_library(tmp_path, backend, seed):
    draw, pieces, dtype = np.random.default_rng(seed), [], ("float16", "float32")[seed % 2]
    for number in range(draw.integers(1, 6)):
        counts = draw.integers(1, 50, draw.integers(1, 30))
        shapes = {
            "hidden": (2, counts.sum(), 5),
            "attention": (1, (counts**2).sum(), 3),
            "pooled": (2, 3, len(counts), 5),
        }
        arrays = {name: draw.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
        arrays["tokens"] = draw.integers(0, 99, (counts.sum(), 4), np.int32)
        layers = {"hidden": (0, 4), "attention": (4,), "pooled": (0, 4), "tokens": (0,)}
        pieces.append(Piece(text_keys(f"{number} {n}" for n in range(len(counts))), counts, arrays, layers))
    manifest = write_segment(Folder(tmp_path), backend, "0" * 32, pieces)
    verify_segment(Folder(tmp_path), manifest)
    path = tmp_path / manifest.segment_path
    group = zarr.open_group(path, mode="r") if backend == "zarr" else h5py.File(path)
    entries = np.flatnonzero(draw.random(len(manifest.keys)) < 0.5)
    for feature in manifest.arrays:
        whole = np.concatenate([piece.arrays[feature] for piece in pieces], axis=-2)
        np.testing.assert_array_equal(group[feature][...], whole)
        starts, stops = manifest.offsets(feature)[entries], manifest.offsets(feature)[entries + 1]
        planes = whole.reshape(-1, *whole.shape[-2:])
        some = np.concatenate(
            [planes[:, start:stop] for start, stop in zip(starts, stops, strict=True)], axis=1
        )
        ours = open_array(Folder(tmp_path), manifest, feature).read(range(len(planes)), starts, stops)
        np.testing.assert_array_equal(ours, some)
