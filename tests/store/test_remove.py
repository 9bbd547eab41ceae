"""Removal leaves nothing of the removed rows, and all of the others, wherever it is stopped."""

import errno
import json
import os
import shutil
from itertools import count
from pathlib import Path

import fsspec
import numpy as np
import pytest

import layerbank
from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.extract import _extract, extract
from layerbank.store import _erase, copy, info, remove, verify
from layerbank.store.places import Folder
from tests import stores

PUBLIC = stores.sentences(3)
SECRET = [f"hush {text}" for text in stores.sentences(4, seed=1)]


def make(store, backend=None):
    """Returns the values of every text. The secret ones share a segment with the public ones."""
    values = {}
    for texts in (
        [*PUBLIC, *SECRET[:3]],
        [SECRET[3]],
        [*PUBLIC, *SECRET[:2]],
        [*PUBLIC, SECRET[0]],
    ):
        values |= stores.handmade(store, {"sentence": texts}, name="secret", backend=backend)
    stores.handmade(store, {"sentence": PUBLIC}, name="public")
    return values


def raw_bytes(store):
    """Of every file whose path begins with the store's, so also of a staging folder."""
    files, root = fsspec.url_to_fs(str(store), use_listings_cache=False)
    paths = files.find(root.rpartition("/")[0])
    return b"".join(files.cat_file(path) for path in paths if path.startswith(root))


def traces(store, values):
    """The texts of which the store's bytes hold the words, the key, or the tokens or a state."""
    data, found = raw_bytes(store), set()
    for text, arrays in values.items():
        key = layerbank.store.format.text_keys([text]).tobytes().hex()
        signs = [text.encode(), key.encode(), *(state.tobytes() for state in arrays["hidden"][1])]
        signs += [arrays["pooled"][0, 0].tobytes()]
        if text.startswith("hush"):
            signs += [arrays["tokens"].tobytes()]
        if any(sign in data for sign in signs):
            found.add(text)
    return found


def assert_intact(store, dataset, values):
    view = layerbank.open(store).view(dataset=dataset)
    for row, text in enumerate(view.table["sentence"]):
        np.testing.assert_array_equal(view.hidden(row), values[text]["hidden"])
        np.testing.assert_array_equal(view.pooled(1)[row], values[text]["pooled"][1, 0, 0])


@pytest.fixture(params=["zarr", "hdf5", "store.zip", "store.h5", "s3 zarr", "s3 store.h5"])
def place(request, tmp_path):
    """A store's location, and its back end."""
    *remote, kind = request.param.split()
    root = request.getfixturevalue("bucket") if remote else tmp_path
    return (f"{root}/{kind}", None) if "." in kind else (f"{root}/store", kind)


@pytest.mark.slow
def test_edited_rows_and_then_a_dataset_are_erased_from_every_kind_of_store(place):
    store, values = place[0], make(*place)
    assert traces(store, values) == {*PUBLIC, *SECRET}
    assert remove(store, abandoned=True) > 0
    assert traces(store, values) == {*PUBLIC, SECRET[0]}
    assert_intact(store, "secret", values)
    remove(store, datasets=["secret"])
    assert traces(store, values) == set(PUBLIC) and b"secret" not in raw_bytes(store)
    assert_intact(store, "public", values)
    assert verify(store).empty


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("name", ["store", "store.zip"])
@pytest.mark.parametrize("fault", [Killed(), OSError(errno.EIO, "Injected")], ids=["kill", "error"])
def test_a_removal_that_is_stopped_anywhere_harms_nothing_and_can_be_finished(
    tmp_path, monkeypatch, name, fault
):
    monkeypatch.setattr(os, "fsync", lambda handle: None)  # only for speed
    values = make(tmp_path / "seed" / name, "hdf5" if name == "store" else None)

    def failing(function, moments, stop):
        def call(*arguments, **options):
            moment = next(moments)
            # After a kill nothing more is done, not even to tidy up.
            if moment == stop or (moment > stop and isinstance(fault, Killed)):
                raise fault
            return function(*arguments, **options)

        return call

    for stop in count():
        store = shutil.copytree(tmp_path / "seed", tmp_path / str(stop)) / name
        moments = count()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing(Path.replace, moments, stop))
            for function in ("remove", "rmdir"):
                patch.setattr(os, function, failing(getattr(os, function), moments, stop))
            try:
                remove(store, datasets=["secret"])
                break
            except (Killed, OSError):
                pass
        assert_intact(store, "public", values)
        try:
            remove(store, datasets=["secret"])
        except LayerbankError as error:  # a single file was replaced already
            assert "no dataset 'secret'" in str(error) and name != "store"
        assert traces(store, values) == set(PUBLIC), stop
        assert_intact(store, "public", values)
        assert name != "store" or verify(store).empty
    assert stop > 10


def test_a_stopped_removal_of_a_model_is_reported_and_can_be_finished(tmp_path, monkeypatch):
    stores.handmade(tmp_path / "seed", {"sentence": PUBLIC})
    stores.handmade(tmp_path / "seed", {"sentence": PUBLIC}, chat=True)
    delete = Folder.delete
    for stop in range(6):  # its extraction, manifest, segment, record, vocabulary and journal
        store, turns = shutil.copytree(tmp_path / "seed", tmp_path / str(stop)), iter(range(stop))
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(
                Folder, "delete", lambda *given, turns=turns: (next(turns), delete(*given))
            )
            remove(store, models=["toy+chat"])
        assert verify(store)["problem"].str.contains("removal of 'toy.chat' did not finish").any()
        remove(store, models=["toy+chat"])
        assert layerbank.open(store).models == ["org/toy"] and verify(store).empty
        assert len(list((store / "segments").iterdir())) == 1


def test_two_removals_at_once_leave_neither_dataset(tmp_path, monkeypatch):
    store = tmp_path / "store"
    values = stores.handmade(store, {"sentence": [*PUBLIC, *SECRET]}, name="first")
    for name, texts in {"first": SECRET[:2], "second": SECRET[2:], "public": PUBLIC}.items():
        stores.handmade(store, {"sentence": texts}, name=name)
    write = _erase.write_segment

    def after_the_other(*arguments):
        monkeypatch.setattr(_erase, "write_segment", write)
        remove(store, datasets=["second"])
        return write(*arguments)

    monkeypatch.setattr(_erase, "write_segment", after_the_other)
    remove(store, datasets=["first"])
    assert traces(store, values) == set(PUBLIC)
    assert_intact(store, "public", values)


def test_every_feature_of_the_other_rows_stays_bit_for_bit(tmp_path, tiny_bert, pairs_csv):
    options = {"masked": True, "pad_states": True, "dtype": "compact"}
    extract(pairs_csv, tmp_path, tiny_bert, name="all", **options)
    extract(pairs_csv, tmp_path, tiny_bert, name="some", where={"id": [2, 5]}, **options)
    before = stores.everything(tmp_path, dataset="some")
    remove(tmp_path, datasets=["all"])
    stores.assert_same(stores.everything(tmp_path), before)
    copy(tmp_path, tmp_path.with_suffix(".copy"))
    assert all_keys(tmp_path) == all_keys(tmp_path.with_suffix(".copy")) and verify(tmp_path).empty


def all_keys(store):
    records = [json.loads(path.read_bytes())["record"] for path in store.glob("manifests/*")]
    return {one["keys"][at : at + 32] for one in records for at in range(0, len(one["keys"]), 32)}


def test_the_message_about_an_edited_row_goes_with_it(tmp_path, tiny_bert, tiny_bert_b):
    rows = [{"sentence": "a cat", "target": "cat"}, {"sentence": "a roof", "target": "hush"}]
    options = {"name": "d", "on_bad_row": "skip", "replace": True}
    extract(rows, tmp_path / "store", [tiny_bert, tiny_bert_b], **options)
    extract(rows[:1], tmp_path / "store", tiny_bert, **options)
    assert any(b"hush" in path.read_bytes() for path in tmp_path.glob("store/extractions/*"))
    remove(tmp_path / "store", abandoned=True)
    records = [path for path in tmp_path.rglob("*.json") if path.parent.name != "vocabularies"]
    assert not any(b"hush" in path.read_bytes() for path in records)


def test_the_work_of_an_unfinished_extraction_stays_until_it_is_named(
    tmp_path, tiny_bert, monkeypatch
):
    run = _extract.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    extract(SECRET, tmp_path, tiny_bert, name="secret")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_extract, "run", interrupted)
        extract([*PUBLIC, SECRET[0]], tmp_path, tiny_bert, name="unfinished")
    remove(tmp_path, datasets=["secret"], abandoned=True)
    assert len(all_keys(tmp_path)) == len(PUBLIC)
    assert extract(PUBLIC, tmp_path, tiny_bert, dry_run=True)["texts"].item() == 0
    remove(tmp_path, datasets=["unfinished"])
    assert not all_keys(tmp_path) and not list(tmp_path.glob("pending/*"))


def test_a_lost_or_damaged_record_never_makes_features_count_as_unused(tmp_path):
    stores.handmade(tmp_path, {"sentence": PUBLIC})
    keys = all_keys(tmp_path)
    (tmp_path / "pending").mkdir()
    (tmp_path / "pending" / f"{'a' * 32}.json").write_text("damaged")
    with pytest.raises(DamagedStoreError, match="checksum"):
        remove(tmp_path, abandoned=True)
    assert verify(tmp_path, repair=True)["status"].tolist() == ["dropped"]
    next(tmp_path.glob("datasets/*")).unlink()
    with pytest.raises(DamagedStoreError, match="'made' is missing"):
        remove(tmp_path, abandoned=True)
    assert all_keys(tmp_path) == keys


@pytest.mark.parametrize(
    "name",
    ["format1/hdf5", "format1/store.zip", "format2/zarr", "format3/zarr", "format3/store.h5"],
)
def test_erasing_keeps_every_value_of_an_earlier_format(tmp_path, name):
    def values(store):
        opened = layerbank.open(store)
        views = [view for dataset in opened.datasets for view in opened.views(dataset=dataset)]
        return [view.pooled(view.layers[-1], "last") for view in views]

    fixture = Path(__file__).parents[1] / "compatibility" / name
    store = (shutil.copytree if fixture.is_dir() else shutil.copy)(fixture, tmp_path / fixture.name)
    remove(store, abandoned=True)
    np.testing.assert_equal(values(store), values(fixture))
    assert info(store)["features"] == info(fixture)["features"] and verify(store).empty
