"""The compact type: its error and size, other readers, copies, and chunks of a false size."""

import json
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest
import zarr
from numcodecs import BitRound, Blosc
from numcodecs.fletcher32 import Fletcher32

from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.extract import extract
from layerbank.store import _rewrite, copy, export, info, verify
from layerbank.store.format import Manifest, text_keys
from layerbank.store.places import Folder, Location, Marker, write_marker
from layerbank.store.segments import Piece, _zarr, open_array, verify_segment, write_segment
from layerbank.store.segments._narrow import compacted, fits_float16
from layerbank.store.writing import Catalog
from tests import stores

BACKENDS = pytest.mark.parametrize("backend", ["zarr", "hdf5"])
HEAVY = {"hidden", "attention", "pad_states"}


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float16)


def written(folder, backend, hidden):
    arrays = {"hidden": hidden, "tokens": np.zeros((hidden.shape[1], 4), np.int32)}
    layers = {"hidden": tuple(range(len(hidden))), "tokens": (0,)}
    piece = Piece(text_keys(["a"]), np.array(hidden.shape[1:2]), arrays, layers)
    write_marker(Folder(folder), Marker(1, backend))
    return write_segment(Folder(folder), backend, "0" * 32, [piece.asking("compact")])


def whole(files, manifest, feature):
    array = manifest.arrays[feature]
    values = open_array(files, manifest, feature).read(
        range(array.planes), np.r_[0], np.r_[array.shape[-2]]
    )
    return values.reshape(array.shape)


def types(store):
    manifests = Catalog(Location.parse(store).files()).manifests
    return {(name, one.arrays[name].dtype) for one in manifests for name in one.features}


def test_ordinary_rows_keep_four_bits():
    values = normal(50, 768)
    np.testing.assert_array_equal(
        compacted(values), BitRound(4).encode(values).view(np.float16).reshape(50, -1)
    )


def test_no_row_moves_by_two_percent_whatever_its_values():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    massive = normal(64, 768)
    massive[:, 7] = 2048 + 2 * np.arange(64)  # four bits move 2,112 by 3%
    for rows in (
        every[np.isfinite(every) & (every != 0)][:, None],
        massive,
        normal(999, 12) * np.float16(1e-5),
    ):
        assert stores.error(compacted(rows).astype(float), rows.astype(float)) < 1.91e-2


@BACKENDS
def test_compact_values_take_under_three_fifths_of_the_room(tmp_path, backend):
    hidden = normal(3, 300, 768)
    assert written(tmp_path, backend, hidden).size < 0.6 * hidden.nbytes


@BACKENDS
@pytest.mark.parametrize(
    "hidden", [np.zeros((2, 640, 4096), np.float16), normal(1, 1, 1), normal(2, 67, 3)]
)
def test_constant_and_tiny_arrays_read_back(tmp_path, backend, hidden):
    manifest = Manifest.parse(json.loads(json.dumps(written(tmp_path, backend, hidden).record())))
    np.testing.assert_array_equal(whole(Folder(tmp_path), manifest, "hidden"), compacted(hidden))


@pytest.mark.parametrize("name", ["zarr", "hdf5", "one.zip", "one.h5"])
def test_a_compact_copy_is_close_and_plain_libraries_read_it(reference, expected, tmp_path, name):
    path = tmp_path / name
    copy(reference, path, dtype="compact", backend=None if path.suffix else name)
    assert verify(path).empty
    assert info(path)["format"] == 4
    assert all(
        dtype == ("compact" if feature in HEAVY else "float16") for feature, dtype in types(path)
    )
    for key, values in stores.everything(path).items():
        if key in ("hidden", "attention", "padded"):
            assert 0 < stores.error(np.atleast_2d(values), np.atleast_2d(expected[key])) < 2e-2
        else:
            np.testing.assert_array_equal(values, expected[key])
    files = Location.parse(path).files()
    for manifest in Catalog(files).manifests:
        if name == "one.zip":
            group = zarr.open_group(
                zarr.storage.ZipStore(path), path=manifest.segment_path, mode="r"
            )
        elif name == "one.h5":
            group = h5py.File(path)[f"segments/{manifest.id}"]
        else:
            group = (zarr.open_group if name == "zarr" else h5py.File)(
                path / manifest.segment_path, mode="r"
            )
        for feature in manifest.arrays:
            np.testing.assert_array_equal(group[feature][...], whole(files, manifest, feature))


def test_a_wider_type_serves_for_compact_and_never_the_reverse(reference, expected, tmp_path):
    small, again = tmp_path / "small", tmp_path / "again.h5"
    copy(reference, small, dtype="compact")
    assert copy(reference, small, dtype="compact")["bytes"].sum() == 0
    for dtype in ("compact", "float16", None):  # nothing is rounded twice, or passed off as wider
        copy(small, again, dtype=dtype)
        assert types(again) == types(small)
        stores.assert_same(stores.everything(again), stores.everything(small))
        again.unlink()
    assert copy(reference, small)["bytes"].sum() > 0
    stores.assert_same(stores.everything(small), expected)
    copy(small, small)
    assert types(small) == types(reference)
    assert copy(reference, small, dtype="compact")["bytes"].sum() == 0
    assert verify(small).empty
    with pytest.raises(LayerbankError, match="copy to a new store"):
        copy(small, small, dtype="compact")
    with pytest.raises(LayerbankError, match="must be one of"):
        copy(small, again, dtype="int8")


def test_only_what_reads_compact_values_says_so(reference, tmp_path, caplog):
    small = tmp_path / "small"
    copy(reference, small, dtype="compact")
    verify(small)
    export(small, tmp_path / "pooled.npy")
    export(reference, tmp_path / "words.h5")
    assert "Reading compact" not in caplog.text
    export(small, tmp_path / "words.h5")
    assert caplog.text.count("Reading compact hidden values") == 1


def test_float32_is_narrowed_only_where_float16_holds_it(
    tmp_path, tiny_bert, pairs_csv, monkeypatch, caplog
):
    wide = tmp_path / "wide"
    extract(pairs_csv, wide, tiny_bert, dtype="float32")
    copy(wide, tmp_path / "half", dtype="float16")
    assert {dtype for _, dtype in types(tmp_path / "half")} == {"float16"}
    assert verify(tmp_path / "half").empty
    before, after = (Catalog(Folder(path)) for path in (wide, tmp_path / "half"))
    hidden = [
        next(whole(own.files, m, "hidden") for m in own.manifests if "hidden" in m.arrays)
        for own in (before, after)
    ]
    np.testing.assert_array_equal(hidden[1], hidden[0].astype(np.float16))
    for scale, fits in ((1, True), (1e5, False), (1e-5, False)):
        assert (
            fits_float16(hidden[0] * np.r_[scale, [1] * (len(hidden[0]) - 1)][:, None, None])
            == fits
        )
    monkeypatch.setattr(_rewrite, "fits_float16", lambda values: False)
    copy(wide, tmp_path / "kept", dtype="compact")
    assert types(tmp_path / "kept") == types(wide)
    assert "stay float32" in caplog.text
    assert verify(tmp_path / "kept").empty


@BACKENDS
def test_a_flipped_bit_never_gives_other_values(tmp_path, backend):
    hidden = normal(2, 100, 16)
    manifest = written(tmp_path, backend, hidden)
    path = tmp_path / max(manifest.files, key=lambda path: manifest.files[path]["size"])
    sound, caught = path.read_bytes(), 0
    for at in [*range(0, len(sound), len(sound) // 40), len(sound) - 9]:
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :])
        try:
            np.testing.assert_array_equal(
                whole(Folder(tmp_path), manifest, "hidden"), compacted(hidden)
            )
        except DamagedStoreError:
            caught += 1
    assert caught > 15


@BACKENDS
@pytest.mark.parametrize("size", [2**24, 100, None])
def test_a_chunk_of_another_size_is_refused_before_it_expands(tmp_path, backend, size, monkeypatch):
    """Each has a sound checksum. None stands for one that is cut short."""
    hidden = normal(1, 64, 768)
    raw = bytes(size) if size else hidden.tobytes()
    bad = (Blosc("zstd").encode if backend == "zarr" else zlib.compress)(raw)[
        : None if size else -50
    ]
    monkeypatch.setattr(_zarr, "_compress", lambda chunk: np.frombuffer(bad, np.uint8))
    manifest = written(tmp_path, backend, hidden)
    if backend == "hdf5":
        with h5py.File(tmp_path / manifest.segment_path, "r+") as file:
            file["hidden"].id.write_direct_chunk((0, 0, 0), bytes(Fletcher32().encode(bad)))
    tracemalloc.start()
    try:
        with pytest.raises(DamagedStoreError, match="does not expand"):
            verify_segment(Folder(tmp_path), manifest)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_manifest_cannot_claim_any_amount_of_values(tmp_path):
    record = json.loads(json.dumps(written(tmp_path, "zarr", normal(1, 64, 2)).record()))
    record["arrays"]["hidden"]["shape"][-1] = 60_000
    with pytest.raises(ValueError, match="larger than its files"):
        Manifest.parse(record)
