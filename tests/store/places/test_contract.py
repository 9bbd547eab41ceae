"""What holds for every back end, in every kind of place."""

import multiprocessing
import os
import pickle

import numpy as np
import psutil
import pytest

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.store import copy, info, remove, verify
from tests import stores, tiny

PLACES = {
    "zarr": ("{folder}/store", "zarr"),
    "hdf5": ("{folder}/store", "hdf5"),
    "zip": ("{folder}/store.zip", None),
    "h5": ("{folder}/store.h5", None),
    "s3-zarr": ("{bucket}/store", "zarr"),
    "s3-hdf5": ("{bucket}/store", "hdf5"),
    "s3-h5": ("{bucket}/store.h5", None),
}


def places(*names):
    """Those on S3 start a server, and are slow."""
    return [pytest.param(name, marks=[pytest.mark.slow] if "s3" in name else []) for name in names]


@pytest.fixture(params=places(*PLACES))
def place(request, tmp_path):
    template, backend = PLACES[request.param]
    bucket = request.getfixturevalue("bucket") if "bucket" in template else None
    return template.format(folder=tmp_path, bucket=bucket), backend


@pytest.mark.parametrize("place", places("zarr", "hdf5", "zip", "h5", "s3-zarr"), indirect=True)
def test_extracted_values_read_back_and_later_runs_add_only_what_is_missing(place, tiny_bert):
    store, backend = place
    texts = stores.sentences(30)
    first = extract(texts[:20], store, tiny_bert, backend=backend, dtype="float32")
    again = extract(texts[:20], store, tiny_bert)
    longer = extract(texts, store, tiny_bert, dtype="float32")
    assert [run["texts"].item() for run in (first, again, longer)] == [20, 0, 10]
    view, plain = pickle.loads(pickle.dumps(layerbank.open(store).view())), tiny.plain(tiny_bert)
    means = view.pooled(2)
    for row in (0, 19, 29):
        hidden, attention = tiny.plain_call(*plain, texts[row])
        assert stores.error(view.hidden(row), hidden) < 1e-5
        assert stores.error(view.attention(row), attention) < 1e-5
        np.testing.assert_allclose(means[row], hidden[2].mean(0), atol=1e-5)
    assert verify(store).empty


def test_a_copy_there_and_back_changes_no_value(place, reference, expected, tmp_path):
    store, backend = place
    copy(reference, store, backend=backend)
    assert copy(reference, store)["bytes"].item() == 0
    copy(store, tmp_path / "back")
    stores.assert_same(stores.everything(tmp_path / "back"), expected)


@pytest.mark.parametrize("place", ["zip", "h5"], indirect=True)
def test_freeing_written_pages_changes_no_value(place, reference, expected, monkeypatch):
    store, backend = place
    monkeypatch.setattr("layerbank.store.places._files._RELEASE_BYTES", 4096)
    copy(reference, store, backend=backend)
    stores.assert_same(stores.everything(store), expected)


@pytest.mark.parametrize(
    "place", places("zarr", "hdf5", "zip", "h5", "s3-zarr", "s3-h5"), indirect=True
)
def test_removing_a_model_leaves_the_other(place):
    (store, backend), texts = place, stores.sentences(5)
    stores.handmade(store, {"sentence": texts}, backend=backend)
    kept = stores.handmade(store, {"sentence": texts}, bos=True)
    size = info(store)["bytes"]
    assert 0 < remove(store, models=["org/toy"]) == size - info(store)["bytes"]
    view = layerbank.open(store).view()
    np.testing.assert_array_equal(view.hidden(4), kept[texts[4]]["hidden"])
    with pytest.raises(MissingFeatureError, match="layerbank extract"):
        view.attention(0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("where", ["store.zip", "store.h5", "http", "s3"])
def test_forked_workers_read_their_own_rows(request, tmp_path, where):
    """As a torch DataLoader makes them, after the parent has read."""
    texts, store = stores.sentences(200), tmp_path / (where if "." in where else "store.h5")
    values = stores.handmade(store, {"sentence": texts})
    if where == "http":
        store = f"{request.getfixturevalue('web').url}/store.h5"
    elif where == "s3":
        store = f"{request.getfixturevalue('bucket')}/store.zip"
        copy(tmp_path / "store.h5", store)
    view = layerbank.open(store).view()

    def read(seed, count):
        for row in np.random.default_rng(seed).integers(len(texts), size=count):
            assert (view.hidden(row) == values[texts[row]]["hidden"]).all()

    read(0, 1)
    fork, count = multiprocessing.get_context("fork"), 400 if "." in where else 3
    workers = [fork.Process(target=read, args=(seed, count), daemon=True) for seed in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0] * 3
    read(0, 1)


@pytest.mark.parametrize("name", ["store.h5", "store.zip"])
def test_a_single_file_leaves_nothing_beside_it_and_is_not_rewritten_for_nothing(
    tmp_path, tiny_bert, name
):
    extract(["one cat"], tmp_path / name, tiny_bert)
    before = stores.snapshot(tmp_path)
    extract(["one cat"], tmp_path / name, tiny_bert)
    with pytest.raises(LayerbankError, match="no model 'mistyped'"):
        remove(tmp_path / name, models=["mistyped"])
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert stores.snapshot(tmp_path) == before


def test_reading_writes_nothing(folder, expected):
    before = stores.snapshot(folder)
    stores.assert_same(stores.everything(folder), expected)
    assert verify(folder).empty
    assert stores.snapshot(folder) == before


def test_a_single_file_is_not_open_when_it_is_replaced_on_windows(tmp_path, tiny_bert, monkeypatch):
    store, replace = tmp_path / "store.h5", os.replace

    def as_on_windows(source, target):
        assert str(target) not in [file.path for file in psutil.Process().open_files()]
        replace(source, target)

    monkeypatch.setattr("layerbank.store.places._single._CAN_REPLACE_OPEN_FILES", False)
    monkeypatch.setattr(os, "replace", as_on_windows)
    extract(["a cat"], store, tiny_bert)
    view = layerbank.open(store).view()
    extract(["a cat", "a roof"], store, tiny_bert)
    copy(store, store)
    assert info(store)["segments"] == 1 and verify(store).empty
    with pytest.raises(LayerbankError, match="Open it again"):
        view.pooled(0)


def test_a_reader_of_a_single_file_keeps_its_version_when_the_file_is_replaced(
    tmp_path, tiny_bert, tiny_roberta
):
    store = tmp_path / "store.h5"
    extract(stores.sentences(5), store, [tiny_bert, tiny_roberta])
    right = layerbank.open(store).view("tiny-roberta").hidden(3)
    view = layerbank.open(store).view("tiny-roberta")
    remove(store, models=["tiny-bert"])
    np.testing.assert_array_equal(view.hidden(3), right)
