"""What a later release wrote is passed over by readers, and left alone by every command."""

import hashlib
import json
import os
import shutil
import zipfile

import h5py
import numpy as np
import pytest

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.store import copy, remove, verify, writing
from layerbank.store.format._records import digest, encode
from layerbank.store.places import Folder, Location
from tests import stores

NOVEL = np.arange(7, dtype=np.uint8)
NOTE = f"notes/{'c' * 32}.json"


def add_array(store, manifest):
    segment = next(store.glob(f"segments/{manifest.stem}.*"))
    if segment.is_dir():
        (segment / "novel").mkdir()
        (segment / "novel" / "c.0").write_bytes(NOVEL.tobytes())
    else:
        with h5py.File(segment, "r+") as file:
            file["novel"] = NOVEL
    stores.rewrite(manifest, lambda record: record["arrays"].update(novel={"axes": ["token"]}))


@pytest.fixture(scope="module")
def plain(tmp_path_factory, tiny_bert, tiny_bert_b):
    path = tmp_path_factory.mktemp("plain") / "store"
    for stop in (1, 2, 3):
        extract(stores.sentences(stop), path, tiny_bert, attention=False)
    extract(["a cat"], path, tiny_bert_b, name="other", attention=False)
    return path


@pytest.fixture(params=["store", "store.zip", "store.h5"])
def later(request, plain, tmp_path):
    """A store with an unknown array, kind, feature, field and record, and the ids of those segments."""
    store = shutil.copytree(plain, tmp_path / "store")
    first, second, *_ = sorted(store.glob("manifests/*"))
    if request.param == "store.h5":
        shutil.rmtree(store)
        copy(plain, store, backend="hdf5", models=["tiny-bert"])
        copy(plain, store)
        first = second = min(store.glob("manifests/*"))
    add_array(store, first)
    record = json.loads(second.read_bytes())["record"] | {"id": "b" * 32, "kind": "novel"}
    (store / f"manifests/{record['id']}.json").write_bytes(encode(record))
    segment = next(store.glob(f"segments/{first.stem}.*"))
    (shutil.copytree if segment.is_dir() else shutil.copy)(segment, segment.with_stem(record["id"]))
    asked = max(
        (p for p in store.glob("extractions/*") if b'"other"' not in p.read_bytes()),
        key=os.path.getmtime,
    )
    record = json.loads(asked.read_bytes())["record"] | {"colour": "red"}
    record["features"].append("novel")
    (store / f"extractions/{digest(record)}.json").write_bytes(encode(record))
    Folder(store).write(NOTE, encode({"novel": True}))
    for path in store.rglob("*"):
        os.utime(path, (0, 0))
    if request.param != "store":
        store = store.rename(tmp_path / f"{request.param}.staging").with_name(request.param)
        with writing.writing(store) as destination:
            destination.finish()
    return store, (first.stem, "b" * 32, digest(record), "c" * 32)


def content(store, ids):
    files = Location.parse(store).files()
    paths = [path for path in files.list() if any(one in path for one in ids)]
    found = {path: hashlib.sha256(data).digest() for path, data in files.read(paths).items()}
    if store.suffix == ".h5":
        with h5py.File(store) as file:
            assert all((file[f"segments/{one}/novel"][:] == NOVEL).all() for one in ids[:2])
    elif store.suffix == ".zip":
        assert all(
            zipfile.Path(store, f"segments/{one}.zarr/novel/c.0").exists() for one in ids[:2]
        )
    return found


def test_no_command_changes_what_it_does_not_know(later, plain, tiny_bert, tmp_path, caplog):
    store, ids = later
    before, right = content(store, ids), layerbank.open(plain).view("tiny-bert", "data").pooled(1)
    assert all(any(one in path for path in before) for one in ids)
    assert verify(store, repair=True).empty and "neither checked nor repaired" in caplog.text
    remove(store, abandoned=True)
    extract(["a roof"], store, tiny_bert, name="more", attention=False)
    copy(store, store)
    remove(store, models=["tiny-bert_b"])
    remove(store, datasets=["other"])
    for choice in ({"models": ["tiny-bert"]}, {"datasets": ["data"]}):
        with pytest.raises(LayerbankError, match="does not know"):
            remove(store, **choice)
    assert content(store, ids) == before
    copy(store, tmp_path / "copy")
    assert "the array 'novel'" in caplog.text and "The copy will lack it" in caplog.text
    assert verify(tmp_path / "copy").empty
    for place in (store, tmp_path / "copy"):
        np.testing.assert_array_equal(
            layerbank.open(place).view("tiny-bert", "data").pooled(1), right
        )


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record["arrays"]["hidden"].update(dtype="object"),
        lambda record: record.update(backend="os"),
    ],
)
def test_an_unknown_type_or_back_end_is_neither_read_nor_dropped(plain, tmp_path, change):
    store = shutil.copytree(plain, tmp_path / "store")
    stores.rewrite(min(store.glob("manifests/*")), change)
    before = stores.snapshot(store)
    with pytest.raises(MissingFeatureError):
        layerbank.open(store).view("tiny-bert", "data").hidden(0)
    assert set(verify(store, repair=True)["status"]) == {"incomplete"}
    assert stores.snapshot(store) == before


def test_repair_keeps_an_unknown_array_beside_a_damaged_one(plain, tmp_path):
    store = shutil.copytree(plain, tmp_path / "store")
    manifest = min(store.glob("manifests/*"))
    add_array(store, manifest)
    next(store.glob(f"segments/{manifest.stem}.zarr/hidden/c.*")).unlink()
    before = stores.snapshot(store)
    result = stores.cli("store", "verify", store, "--repair")
    assert result.exit_code == 1 and "newer" in result.output
    assert stores.snapshot(store) == before
