"""A broken download's runs of zeros or ones in an HDF5 store, which Fletcher-32 passes."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import layerbank
from layerbank.errors import DamagedStoreError
from layerbank.extract import extract
from layerbank.store import copy, verify
from layerbank.store.format import text_keys
from layerbank.store.writing import Piece, SegmentWriter, writing
from tests import stores


def as_release_1_1_wrote_it(store):
    for path in store.glob("manifests/*"):
        stores.rewrite(
            path, lambda record: [file.pop("blank_chunks") for file in record["files"].values()]
        )


def chunks_of(store, feature):
    """The first file that has the feature, and the start and size of each of its chunks."""
    for path in sorted(store.glob("segments/*")) or [store]:
        with h5py.File(path) as root:
            groups = root["segments"].values() if path == store else [root]
            for dataset in (group[feature].id for group in groups if feature in group):
                chunks = map(dataset.get_chunk_info, range(dataset.get_num_chunks()))
                return path, [(chunk.byte_offset, chunk.size) for chunk in chunks]


def overwrite(path, start, size, byte):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(byte * size)


def assert_caught(store, path, start, size, byte):
    sound = path.read_bytes()
    overwrite(path, start, size, byte)
    assert "has a hole" in verify(store)["problem"].item()
    with pytest.raises(DamagedStoreError, match="has a hole"):
        copy(store, store.with_name("copy"))
    shutil.rmtree(store.with_name("copy"), ignore_errors=True)
    path.write_bytes(sound)


@pytest.mark.parametrize(("name", "is_old"), [("store", True), ("store.h5", False)])
@pytest.mark.slow
def test_a_hole_in_any_array_is_damage(reference, tmp_path, name, is_old):
    copy(reference, store := tmp_path / name, backend="hdf5")
    if is_old:
        as_release_1_1_wrote_it(store)
    for feature in (
        "tokens",
        "hidden",
        "attention",
        "pooled",
        "contextual",
        "static",
        "masked",
        "pad_states",
    ):
        path, chunks = chunks_of(store, feature)
        for byte in (b"\0", b"\xff"):
            assert_caught(store, path, *chunks[-1], byte)


@pytest.mark.parametrize("name", ["format1/hdf5", "format1/store.h5", "format2/store.h5"])
def test_holes_in_a_released_store_do_not_vouch_for_each_other(tmp_path, name):
    frozen = Path(__file__).parents[2] / "compatibility" / name
    store = Path(
        (shutil.copy if frozen.suffix else shutil.copytree)(frozen, tmp_path / frozen.name)
    )
    for feature in ("hidden", "pooled"):
        path, chunks = chunks_of(store, feature)
        overwrite(path, *chunks[0], b"\0")
    assert "has a hole" in verify(store)["problem"].item()


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("tokens", ["all", "some"])
def test_vectors_that_a_model_gives_as_zeros_are_sound(tiny_llama, tmp_path, tokens, is_old):
    from transformers import AutoTokenizer

    model, store = shutil.copytree(tiny_llama, tmp_path / "model"), tmp_path / "store"
    weights, text = load_file(model / "model.safetensors"), "the" + " cat" * 200 + " roof"
    ids = AutoTokenizer.from_pretrained(model)(text)["input_ids"][5:-5]
    weights["model.embed_tokens.weight"][ids if tokens == "some" else ...] = 0
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    extract([text], store, model, backend="hdf5", dtype="float32", attention=False)
    path, chunks = chunks_of(store, "hidden")
    assert any(path.read_bytes()[start : start + size] == bytes(size) for start, size in chunks)
    if is_old:
        as_release_1_1_wrote_it(store)
    assert verify(store).empty
    assert not layerbank.open(store).view().hidden(0)[0, 5:-5].any()


@pytest.mark.parametrize("is_old", [False, True])
def test_the_masked_attention_of_a_long_text_is_sound_until_ones_replace_it(tmp_path, is_old):
    """Each of 4,200 tokens attends to itself alone, so some chunks have no diagonal cell."""
    size, store = 4200, tmp_path / "store"
    stores.handmade(store, {"sentence": ["a"]}, backend="hdf5")
    arrays = {
        "tokens": np.tile(np.int32([0, 0, 1, 0]), (size, 1)),
        "attention": np.eye(size, dtype=np.float16).reshape(1, -1, 1),
    }
    model = layerbank.open(store).view().info.id
    with writing(store) as destination:
        with SegmentWriter(destination.files, "hdf5", model) as writer:
            writer.add(
                Piece(text_keys(["b"]), np.r_[size], arrays, {"tokens": (0,), "attention": (1,)})
            )
        destination.finish()
    manifest = max(store.glob("manifests/*")).read_bytes()  # which lists the chunks of zeros
    if is_old:
        as_release_1_1_wrote_it(store)
    with h5py.File(path := max(store.glob("segments/*"))) as root:
        first = root["attention"].id.get_chunk_info(0)
    assert b"attention/" in manifest and verify(store).empty
    for start, length, byte in [
        (first.byte_offset + 512, 4096, b"\xff"),
        (first.byte_offset, first.size, b"\0"),
    ]:
        overwrite(path, start, length, byte)
        assert "has a hole" in verify(store)["problem"].item()
