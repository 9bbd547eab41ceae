"""A large table is Parquet, under the same hash and as well guarded as a small one."""

import hashlib
import json
import random

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import layerbank
from layerbank.errors import DamagedStoreError
from layerbank.store import _parquet, _tables, copy, remove, verify
from layerbank.store.format._records import table_id
from layerbank.store.places import Folder
from layerbank.store.writing import Catalog
from tests import stores

ROWS = {
    "sentence": stores.sentences(10),
    'n.ö "te"': ["", "NA", "null", "\x00", "猫\n\\", "😀", "1", " ", "", ""],
    "paraphrase": [""] * 9 + ["one"],
}


@pytest.fixture
def large(tmp_path):
    with stores.in_format(2):
        stores.handmade(tmp_path / "large", ROWS)
    return tmp_path / "large"


@pytest.mark.parametrize("repeats", [1, 1700])
def test_the_hash_is_that_of_the_table_as_json(repeats):
    record = {name: cells * repeats for name, cells in ROWS.items()}
    spelt = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
    assert table_id(pd.DataFrame(record)) == hashlib.sha256(spelt.encode()).hexdigest()[:32]


@pytest.mark.parametrize("name", ["store", "store.zip", "store.h5"])
def test_both_forms_read_alike(large, tmp_path, name):
    values = stores.handmade(tmp_path / "small", ROWS)
    with stores.in_format(2):
        copy(tmp_path / "small", tmp_path / name)
    small, view = (layerbank.open(tmp_path / own).view() for own in ("small", name))
    for row in (9, 0, 4, -3):
        np.testing.assert_array_equal(view.hidden(row), values[ROWS["sentence"][row]]["hidden"])
        assert view.word_spans(row) == small.word_spans(row)
    pd.testing.assert_frame_equal(view.table, small.table)
    assert view.dataset_hash == small.dataset_hash and verify(tmp_path / name).empty
    assert pd.read_parquet(next(large.glob("tables/*.parquet"))).to_dict(
        "list"
    ) == small.table.to_dict("list")


def test_a_large_table_that_release_1_wrote_stays_as_it_is(tmp_path):
    stores.handmade(tmp_path, ROWS)
    with stores.in_format(2):
        stores.handmade(tmp_path, ROWS)
        assert len(layerbank.open(tmp_path).view().table) == 10


def test_a_row_is_read_with_one_group(large, monkeypatch):
    group, read = _parquet.ParquetTable._group, []
    monkeypatch.setattr(
        _parquet.ParquetTable, "_group", lambda self, n: read.append(n) or group(self, n)
    )
    view = layerbank.open(large).view()
    assert len(view) == 10 and len(view.tokens(5)) == view.hidden(5).shape[1] and len(view.words(5))
    assert read == [1]


def test_every_byte_is_checked(large, monkeypatch):
    monkeypatch.setattr(_parquet, "_TAIL", 100)
    (path,), draw, (dataset,) = (
        large.glob("tables/*"),
        random.Random(0),
        Catalog(Folder(large)).datasets.values(),
    )
    data = path.read_bytes()
    assert len(_tables.StoredTable(Folder(large), dataset).frame) == 10
    for place in [*range(0, len(data), 7), *range(len(data) - 8, len(data))]:
        path.write_bytes(
            data[:place] + bytes([data[place] ^ 1 << draw.randrange(8)]) + data[place + 1 :]
        )
        with pytest.raises(DamagedStoreError):
            len(_tables.StoredTable(Folder(large), dataset).frame)


def test_a_compressed_table_or_another_one_is_refused(large, tmp_path, monkeypatch):
    (path,), writer = large.glob("tables/*"), pq.ParquetWriter
    monkeypatch.setattr(
        pq, "ParquetWriter", lambda *given, **own: writer(*given, **own | {"compression": "zstd"})
    )
    with stores.in_format(2):
        stores.handmade(tmp_path / "other", {"sentence": stores.sentences(10, seed=1)})
    with pytest.raises(DamagedStoreError, match="compressed"):
        layerbank.open(tmp_path / "other").view().hidden(0)
    next((tmp_path / "other").glob("tables/*")).replace(path)
    with pytest.raises(DamagedStoreError, match="another table"):
        layerbank.open(large).view()
    assert verify(large, repair=True)["status"][0] == "dropped" and not path.exists()


def test_a_table_goes_only_with_its_dataset(large, monkeypatch):
    monkeypatch.setattr("layerbank.store._erase.ABANDONED_SECONDS", -60)
    assert remove(large, abandoned=True) == 0
    remove(large, datasets=["made"])
    assert not list(large.glob("tables/*"))
