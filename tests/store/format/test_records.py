"""The format's marker, further text columns, and the names of models."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.store import arrays, copy, info, remove, verify
from layerbank.store.places import Folder
from layerbank.store.writing import writing
from tests import stores

FORMAT_1 = Path(__file__).parents[2] / "compatibility/format1/zarr"
ROWS = [{"sentence": "She left early.", "foil": "She leave early.", "word_spans": "0:8 9:15"}]
EVERYTHING = {
    "features": ["pooled", "content", "surprisal"],
    "texts": ["foil"],
    "has_words": True,
    "causal": True,
}


def test_a_column_has_no_meaning_that_the_datasets_record_does_not_give_it(tmp_path):
    stores.handmade(tmp_path, ROWS)
    view = layerbank.open(tmp_path).view()
    assert view.word_spans(0) == [(0, 3), (4, 8), (9, 15)]
    with pytest.raises(LayerbankError, match="no text column"):
        view.with_column("foil")


@pytest.mark.parametrize("copied", [False, True])
def test_the_marker_is_raised_before_anything_is_written(tmp_path, monkeypatch, copied):
    store, create, formats = shutil.copytree(FORMAT_1, tmp_path / "store"), Folder.create, []
    stores.handmade(tmp_path / "source", ROWS)

    def watched(self, path):
        if path != "layerbank.json" and not path.startswith("vocabularies"):
            formats.append(json.loads((store / "layerbank.json").read_bytes())["record"]["format"])
        return create(self, path)

    monkeypatch.setattr(Folder, "create", watched)
    copy(tmp_path / "source", store) if copied else stores.handmade(store, ROWS)
    assert set(formats) == {4}


@pytest.mark.parametrize("place", ["zarr", "hdf5", "store.zip", "store.h5"])
def test_content_is_copied_into_a_store_compacted_and_removed(tmp_path, place):
    values = stores.handmade(tmp_path / "source", ROWS, **EVERYTHING)[ROWS[0]["foil"]]
    store = tmp_path / place
    backend = place if place == "hdf5" else None
    stores.handmade(store, [{"sentence": "Old"}], name="old", backend=backend, causal=True)
    copy(tmp_path / "source", store, tokens=False, layers=[1])
    assert info(store)["format"] == 4
    stores.handmade(store, [{"sentence": "Later"}], name="later", causal=True)
    copy(store, store)
    remove(store, datasets=["old", "later"])
    view = layerbank.open(store).view(column="foil")
    np.testing.assert_array_equal(view.surprisal(0), values["surprisal"][:, 0])
    np.testing.assert_array_equal(view.pooled(1, "content"), values["content"][1])
    assert view.with_column("sentence").word_spans(0) == [(0, 8), (9, 15)]
    found = info(store)
    assert (found["format"], found["segments"]) == (4, 1) and verify(store).empty
    assert [(f["feature"], f["layers"], f["dtype"], f["present"]) for f in found["features"]] == [
        ("pooled", [1], "float16", 2),
        ("content", [1], "float16", 2),
        ("surprisal", [], "float32", 2),
    ]


def test_a_stale_staging_folder_does_not_lower_a_single_files_format(tmp_path):
    stores.handmade(tmp_path / "a.zip", ROWS, **EVERYTHING)
    stores.handmade(tmp_path / "a.zip.staging", [{"sentence": "Old"}], name="old", causal=True)
    with writing(tmp_path / "a.zip") as destination:
        destination.finish()
    assert info(tmp_path / "a.zip")["format"] == 4


@pytest.mark.parametrize("name", ["store", "store.zip"])
def test_a_marker_that_is_too_low_is_found_and_mended(tmp_path, monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setattr("layerbank.store.format.FORMAT", 1)
        stores.handmade(tmp_path / name, ROWS, **EVERYTHING)
    assert verify(tmp_path / name)["path"].tolist() == ["layerbank.json"]
    assert verify(tmp_path / name, repair=True).empty and info(tmp_path / name)["format"] == 4


def test_a_text_column_stays_when_another_model_is_extracted_without_it(tmp_path):
    stores.handmade(tmp_path, ROWS, texts=["foil"])
    stores.handmade(tmp_path, [{"sentence": "Other"}], name="other")
    stores.handmade(tmp_path, ROWS, bos=True)
    bank = layerbank.open(tmp_path)
    assert [view.has("pooled") for view in bank.views(dataset="made", column="foil")] == [
        True,
        False,
    ]
    assert verify(tmp_path).empty


def test_a_plain_name_never_means_a_model_that_tokenizes_otherwise(tmp_path):
    stores.handmade(tmp_path, ROWS, pair=True)
    stores.handmade(tmp_path, ROWS, chat=True, special_tokens=True)
    with pytest.raises(LayerbankError, match="more than one model"):
        layerbank.open(tmp_path).view("org/toy")
    stores.handmade(tmp_path, ROWS)
    bank = layerbank.open(tmp_path)
    names = ["org/toy", "toy", "org/toy@aaaa", "toy+pair"]
    assert [bank.view(name).model for name in names] == ["org/toy"] * 3 + ["org/toy+pair"]
    for label, flags in [("pair", "--pair"), ("chat+special_tokens", "--chat --special-tokens")]:
        with pytest.raises(
            MissingFeatureError, match=f"-m org/toy[@a]* {flags} --surprisal --no-attention --no-t"
        ):
            bank.view(f"toy+{label}").surprisal(0)


def test_the_datasets_record_holds_its_schema(tmp_path):
    rows = [ROWS[0] | {"idiom": "leave early", "tag": '["A", "B"]'}]
    stores.handmade(tmp_path, rows, **EVERYTHING)
    record = json.loads(next(tmp_path.glob("datasets/*")).read_bytes())["record"]["schema"]
    assert (record["group"], record["word_columns"]) == ("idiom", ["tag"])
    assert arrays.schema(layerbank.open(tmp_path).view()).to_json() == record
    copy(tmp_path, tmp_path.with_suffix(".zip"), drop_columns=["idiom", "tag", "foil"])
    schema = arrays.schema(layerbank.open(tmp_path.with_suffix(".zip")).view())
    assert (schema.group, schema.word_columns, schema.text_names) == ("", (), ("sentence",))


def test_an_old_store_takes_new_rows_and_keeps_its_files(tmp_path, tiny_bert):
    store = shutil.copytree(FORMAT_1, tmp_path / "store")
    old = layerbank.open(store).view("frozen", "uses")
    schema, before = arrays.schema(old), stores.snapshot(store / "segments")
    assert schema.text("sentence").spans == "spans" and set(schema.text_names) <= set(old.table)
    rows = [*old.table[:8].to_dict("records"), {"id": "new", "sentence": "a cat"}]
    extract(rows, store, tiny_bert, name="uses", replace=True)
    bank = layerbank.open(store)
    assert bank.view("tiny-bert").tokens(8) == ["[CLS]", "a", "cat", "[SEP]"]
    np.testing.assert_array_equal(bank.view("frozen").hidden(0), old.hidden(0))
    assert before.items() <= stores.snapshot(store / "segments").items()
    assert info(store)["format"] == 4
