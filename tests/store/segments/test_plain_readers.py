"""Our own code writes and reads shards and chunks, so the libraries are the independent answer."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr

from layerbank.extract import extract
from layerbank.store import copy
from layerbank.store.format import text_keys
from layerbank.store.places import Folder
from layerbank.store.segments import Piece, open_array, verify_segment, write_segment
from layerbank.store.writing import Catalog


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
        pieces.append(
            Piece(text_keys(f"{number} {n}" for n in range(len(counts))), counts, arrays, layers)
        )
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
        ours = open_array(Folder(tmp_path), manifest, feature).read(
            range(len(planes)), starts, stops
        )
        np.testing.assert_array_equal(ours, some)


@pytest.mark.parametrize("dtype", ["float16", "compact"])
def test_every_array_opens_in_xarray_with_named_dimensions(reference, tiny_gpt2, tmp_path, dtype):
    source = shutil.copytree(reference, tmp_path / "source")
    extract(
        pd.DataFrame({"sentence": ["the cat", "a hot roof"]}),
        source,
        tiny_gpt2,
        name="two",
        surprisal=True,
    )
    copy(source, tmp_path / "store", dtype=dtype)
    found = {}
    for manifest in Catalog(Folder(tmp_path / "store")).manifests:
        path = tmp_path / "store" / manifest.segment_path
        for name, array in xarray.open_zarr(path, consolidated=False, chunks=None).items():
            found[name] = array.dims
            np.testing.assert_array_equal(
                array.values, zarr.open_group(path, mode="r")[name][...], strict=True
            )
            assert tuple(array.attrs.get("layers", [0])) == manifest.arrays[name].layers
    assert found == {
        "tokens": ("token", "field"),
        "hidden": ("hidden_layer", "token", "width"),
        "attention": ("attention_layer", "cell", "head"),
        "pooled": ("pooled_layer", "pooling", "text", "width"),
        "content": ("content_layer", "text", "width"),
        "surprisal": ("token", "bits"),
        "corrected": ("token", "bits"),
        "contextual": ("contextual_layer", "target", "width"),
        "masked": ("masked_layer", "target", "width"),
        "static": ("target", "static_width"),
        "pad_states": ("pad_states_layer", "position", "width"),
    }
