"""A damaged or foreign store gives a clear error or the right values, and touches nothing else."""

import os
import random
import re
import shutil
import zipfile

import h5py
import numpy as np
import pytest

import layerbank
from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.extract import extract
from layerbank.store import copy, remove, verify
from tests import stores
from tests.stores import rewrite


def flipped(data, draw):
    changed = bytearray(data)
    changed[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
    return bytes(changed)


def is_noticed(store, expected):
    try:
        values = stores.everything(store)
    except LayerbankError:
        return True
    stores.assert_same(values, expected)
    return False


@pytest.mark.slow
def test_no_file_deleted_cut_or_flipped_gives_other_numbers(folder, expected):
    draw, noticed = random.Random(0), 0
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        data = path.read_bytes()
        for harmed in (
            None,
            data[: len(data) // 2],
            flipped(data, draw),
            flipped(data[:400], draw) + data[400:],
        ):
            path.unlink() if harmed is None else path.write_bytes(harmed)
            noticed += is_noticed(folder, expected)
            # HDF5 files have unused bytes, and a store needs no index.
            needless = path.suffix == ".h5" or (path.name == "index.json" and harmed is None)
            if path.name != "layerbank.json" and not needless:
                assert not verify(folder).empty, path
            path.write_bytes(data)
    assert noticed > 40


@pytest.mark.parametrize("name", ["store.h5", "store.zip"])
@pytest.mark.slow
def test_no_bit_flipped_in_a_single_file_gives_other_numbers(reference, expected, tmp_path, name):
    store, draw = tmp_path / name, random.Random(1)
    with stores.in_format(2 if name == "store.h5" else 1):
        copy(reference, store)
    data = store.read_bytes()
    harmed = [b"", data[: len(data) // 2], data[:-1], *(flipped(data, draw) for _ in range(20))]
    # The ends are where the directories are.
    harmed += [flipped(data[:3000], draw) + data[3000:] for _ in range(30)]
    harmed += [data[:-3000] + flipped(data[-3000:], draw) for _ in range(30)]
    noticed = 0
    for content in harmed:
        store.write_bytes(content)
        noticed += is_noticed(store, expected)
    assert noticed > 20


def test_repair_drops_one_segment_and_extract_recomputes_only_that(tmp_path, tiny_bert):
    store, texts = tmp_path / "store", stores.sentences(12)
    extract(texts[:8], store, tiny_bert)
    extract(texts, store, tiny_bert)
    right = stores.everything(store)
    shard = sorted(store.glob("segments/*/hidden/c.*"))[1]
    shard.write_bytes(flipped(shard.read_bytes(), random.Random(0)))
    result = stores.cli("store", "verify", store)
    assert result.exit_code == 1 and str(shard) in result.output
    assert set(verify(store, repair=True)["status"]) == {"dropped", "incomplete"}
    assert extract(texts, store, tiny_bert)["texts"].item() == 4
    assert verify(store).empty
    stores.assert_same(stores.everything(store), right, rounding=True)


@pytest.mark.parametrize("records", ["models", "vocabularies", "tables", "datasets", "extractions"])
def test_a_damaged_record_costs_no_computing(folder, expected, tiny_bert, pairs_csv, records):
    next((folder / records).iterdir()).write_bytes(b"{}")
    verify(folder, repair=True)
    assert extract(pairs_csv, folder, tiny_bert, masked=True, pad_states=True)["texts"].item() == 0
    stores.assert_same(stores.everything(folder), expected)
    assert verify(folder).empty


def test_a_lost_model_record_does_not_pass_its_name_to_another_model(tmp_path, tiny_bert):
    extract(["a cat"], tmp_path, tiny_bert)
    (trained,) = (tmp_path / "models").iterdir()
    extract(["a cat"], tmp_path, tiny_bert, random_weights=0)
    trained.unlink()
    with pytest.raises(DamagedStoreError, match=trained.name):
        layerbank.open(tmp_path).view()


def text_manifest(folder):
    return next(
        path for path in sorted(folder.glob("manifests/*")) if b'"hidden"' in path.read_bytes()
    )


def enlarge(record):
    record["arrays"]["hidden"]["shape"][-1] = 2**17
    record["files"] = {path: {"size": 2**49} for path in record["files"]}


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record.update(id="../../victim"),
        lambda record: record["files"].update({"../victim": {"size": 1}}),
        lambda record: record["arrays"].update({"../../../victim": record["arrays"]["hidden"]}),
        lambda record: record["arrays"]["hidden"].update(shape=[4, 10**15, 32]),
        lambda record: record.update(counts=[10**12] * len(record["counts"])),
        enlarge,
    ],
)
def test_a_forged_manifest_is_refused_and_repair_stays_inside(folder, change):
    victim = folder.parent / "victim"
    victim.write_text("mine")
    rewrite(text_manifest(folder), change)
    with pytest.raises(DamagedStoreError):
        stores.everything(folder)
    assert "dropped" in set(verify(folder, repair=True)["status"])
    assert victim.read_text() == "mine"


@pytest.mark.parametrize(
    ("records", "change", "message"),
    [
        ("models", lambda record: record.update(width=16), "disagrees"),
        ("models", lambda record: record.update(heads=1), "disagrees"),
        ("models", lambda record: record.update(depth=1), "disagrees"),
        ("vocabularies", lambda record: record.__delitem__(slice(6, None)), "cut short"),
    ],
)
def test_a_record_that_disagrees_with_the_arrays_is_dropped_and_they_are_kept(
    reference, expected, tmp_path, tiny_bert, pairs_csv, records, change, message
):
    store = shutil.copytree(reference, tmp_path / "store")
    rewrite(next((store / records).iterdir()), change)
    with pytest.raises(LayerbankError):
        stores.everything(store)
    assert message in verify(store)["problem"].item()
    verify(store, repair=True)
    assert extract(pairs_csv, store, tiny_bert, masked=True, pad_states=True)["texts"].item() == 0
    stores.assert_same(stores.everything(store), expected)


@pytest.mark.parametrize("name", ["store", "store.zip"])
def test_a_stopped_copy_is_not_called_complete(
    reference, tmp_path, tiny_bert, monkeypatch, caplog, name
):
    def stop(*arguments):
        raise KeyboardInterrupt

    first, second = tmp_path / "first" / name, tmp_path / "second" / name
    extract(["a cat"], second, tiny_bert)
    monkeypatch.setattr("layerbank.store.writing.Destination.add_dataset", stop)
    for store in (first, second):
        with pytest.raises(KeyboardInterrupt):
            copy(reference, store)
    result = stores.cli("store", "verify", first)
    assert result.exit_code == 1 and "no dataset" in result.output
    assert re.search(
        "belong to no dataset|unfinished run", stores.cli("store", "verify", second).output
    )


def as_links(source, tree):
    """Lay files out as the Hugging Face cache does."""
    (tree.parent / "blobs").mkdir()
    for number, path in enumerate(path for path in source.rglob("*") if path.is_file()):
        link = tree / path.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(
            os.path.relpath(shutil.copy(path, tree.parent / "blobs" / str(number)), link.parent)
        )


@pytest.mark.parametrize("name", ["store", "store.h5", "store.zip"])
def test_a_tree_of_links_is_read_and_never_changed(reference, expected, tmp_path, tiny_bert, name):
    copy(reference, tmp_path / "plain" / name)
    as_links(tmp_path / "plain", tmp_path / "snapshot")
    store, before = tmp_path / "snapshot" / name, stores.snapshot(tmp_path)
    stores.assert_same(stores.everything(store), expected)
    assert verify(store).empty
    for act in (
        lambda: remove(store, models=["tiny-bert"]),
        lambda: extract(["a cat"], store, tiny_bert),
    ):
        with pytest.raises(LayerbankError, match="symbolic link"):
            act()
    assert stores.snapshot(tmp_path) == before
    copy(store, tmp_path / "own")
    stores.assert_same(stores.everything(tmp_path / "own"), expected)


def test_a_link_to_a_disk_that_is_away_is_not_damage(folder):
    array = max(
        folder.glob("segments/**/*"), key=lambda path: path.is_file() and path.stat().st_size
    )
    array.unlink()
    array.symlink_to(folder.parent / "unmounted")
    before = stores.snapshot(folder)
    with pytest.raises(LayerbankError, match="link to no file"):
        verify(folder, repair=True)
    assert stores.snapshot(folder) == before


def test_names_never_become_paths(tmp_path, tiny_bert):
    extract(["a cat"], tmp_path / "deep" / "store", tiny_bert, name="../../escape")
    assert layerbank.open(tmp_path / "deep" / "store").datasets == ["../../escape"]
    assert not list(tmp_path.rglob("*escape*"))


def test_a_symbolic_link_out_of_the_store_is_neither_read_nor_deleted(folder):
    outside = (folder / "segments").rename(folder.parent / "outside")
    (folder / "segments").symlink_to(outside)
    before = stores.snapshot(folder.parent)
    for act in (
        stores.everything,
        lambda store: remove(store, models=["tiny-bert"]),
        lambda store: verify(store, repair=True),
    ):
        with pytest.raises(DamagedStoreError, match="symbolic link"):
            act(folder)
    assert stores.snapshot(folder.parent) == before


@pytest.mark.parametrize(
    "trick", ["external link", "virtual", "external data", "absurd shape", "no chunks"]
)
def test_an_hdf5_array_that_is_not_plainly_there_is_refused(reference, tmp_path, trick):
    store, other = tmp_path / "store.h5", str(tmp_path / "other.h5")
    copy(reference, store)
    with h5py.File(store, "r+") as file, h5py.File(other, "w") as outside:
        group = next(group for group in file["segments"].values() if "hidden" in group)
        shape, chunks = group["hidden"].shape, group["hidden"].chunks
        outside.copy(group["hidden"], "hidden")
        del group["hidden"]
        if trick == "external link":
            group["hidden"] = h5py.ExternalLink(other, "hidden")
        elif trick == "virtual":
            layout = h5py.VirtualLayout(shape, np.float16)
            layout[:] = h5py.VirtualSource(other, "hidden", shape)
            group.create_virtual_dataset("hidden", layout)
        elif trick == "external data":
            group.create_dataset("hidden", shape, np.float16, external=other)
        else:
            shape = (4, 10**12, 32) if trick == "absurd shape" else shape
            group.create_dataset("hidden", shape, np.float16, chunks=chunks, fletcher32=True)
    with pytest.raises(DamagedStoreError, match=r"store\.h5"):
        stores.everything(store)


def test_a_zip_with_an_outside_name_or_compression_is_refused(reference, tmp_path):
    for name, member, method, message in [
        ("a.zip", "../victim", zipfile.ZIP_STORED, "outside"),
        ("b.zip", "notes.txt", zipfile.ZIP_DEFLATED, "Unzip"),
    ]:
        copy(reference, tmp_path / name)
        with zipfile.ZipFile(tmp_path / name, "a", method) as archive:
            archive.writestr(member, "text")
        with pytest.raises(LayerbankError, match=message):
            layerbank.open(tmp_path / name)


@pytest.mark.parametrize(
    "name", ["thesis", "thesis/notes.txt", "thesis/data.h5", "thesis/papers.zip"]
)
def test_what_is_not_a_store_is_never_written_into_or_deleted(tmp_path, reference, tiny_bert, name):
    (tmp_path / "thesis" / "segments").mkdir(parents=True)
    (tmp_path / "thesis" / "notes.txt").write_text("mine")
    with h5py.File(tmp_path / "thesis" / "data.h5", "w") as file:
        file["results"] = [1, 2]
    with zipfile.ZipFile(tmp_path / "thesis" / "papers.zip", "w") as archive:
        archive.writestr("paper.txt", "mine")
    before, path = stores.snapshot(tmp_path), tmp_path / name
    for act in (
        lambda: extract(["a cat"], path, tiny_bert),
        lambda: copy(reference, path),
        lambda: remove(path, abandoned=True),
        lambda: verify(path, repair=True),
    ):
        with pytest.raises(LayerbankError, match=r"not a store|no store"):
            act()
    assert stores.snapshot(tmp_path) == before


def test_a_newer_format_is_refused_by_name(folder):
    rewrite(folder / "layerbank.json", lambda record: record.update(format=5))
    with pytest.raises(LayerbankError, match=r"format 5.*Upgrade"):
        layerbank.open(folder)
