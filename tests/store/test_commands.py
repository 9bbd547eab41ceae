"""`store copy`, `remove`, `info` and `export`."""

import json
import os
import shutil
import time
from contextlib import suppress

import h5py
import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.files import replacing
from layerbank.store import _merge, _rewrite, copy, export, info, remove, verify
from layerbank.store._catalog import Catalog
from layerbank.store.places import Folder
from layerbank.store.segments import write_segment
from tests import stores, tiny


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny_bert, tiny_bert_b):
    """Two models and two overlapping datasets, in many small segments. Tests must not change it."""
    path, texts = tmp_path_factory.mktemp("study") / "store", stores.sentences(20)
    for stop in (4, 8, 12):
        extract(texts[:stop], path, [tiny_bert, tiny_bert_b], name="first")
    extract(texts[8:], path, tiny_bert, name="second")
    return path


def rows(count, seed=0):
    return {"sentence": stores.sentences(count, seed)}


def test_a_copy_keeps_only_what_is_chosen(study, tmp_path):
    result = stores.cli(
        "store",
        "copy",
        study,
        tmp_path / "a.zip",
        "--dataset",
        "second",
        "--layers",
        "0,2",
        "--no-attention",
    )
    assert "dataset 'second', with the columns 'id', 'sentence'" in result.stderr
    bank, source = (
        layerbank.open(tmp_path / "a.zip"),
        layerbank.open(study).view("tiny-bert", "second"),
    )
    assert (bank.models, bank.datasets, bank.view().layers) == (["tiny-bert"], ["second"], (0, 2))
    np.testing.assert_array_equal(bank.view().hidden(5, [0, 2]), source.hidden(5, [0, 2]))
    assert not bank.view().has("attention") and verify(tmp_path / "a.zip").empty
    (manifest,) = bank._catalog.manifests
    assert len(manifest.keys) == 12  # nothing of the other dataset's text


def test_a_light_copy_has_no_token_states_until_a_fuller_one_is_merged_in(study, tmp_path):
    copy(study, tmp_path, models=["tiny-bert_b"], tokens=False, attention=False)
    assert layerbank.open(tmp_path).datasets == ["first"]
    with pytest.raises(MissingFeatureError):
        layerbank.open(tmp_path).view().hidden(0)
    copy(study, tmp_path)
    for choice in [("tiny-bert_b", "first"), ("tiny-bert", "second")]:
        stores.assert_same(stores.everything(tmp_path, *choice), stores.everything(study, *choice))
    assert info(tmp_path)["bytes"] < 1.05 * info(study)["bytes"]


def test_an_interrupted_copy_resumes(study, tmp_path, monkeypatch):
    read, calls = _rewrite.read_part, iter(range(2))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(_rewrite, "read_part", lambda *arguments: (next(calls), read(*arguments))[1])
        copy(study, tmp_path / "a.h5", models=["tiny-bert"])
    kept = info(tmp_path / "a.h5")["bytes"]
    written = copy(study, tmp_path / "a.h5", models=["tiny-bert"])["bytes"].item()
    assert (
        kept > 0
        and kept + written
        < 1.1 * copy(study, tmp_path / "b.h5", models=["tiny-bert"])["bytes"].item()
    )
    stores.assert_same(
        stores.everything(tmp_path / "a.h5", None, "first"),
        stores.everything(study, "tiny-bert", "first"),
    )


def test_a_copy_onto_itself_compacts(tmp_path):
    for stop in (2, 4, 6):
        values = stores.handmade(tmp_path, rows(stop))
    copy(tmp_path, tmp_path)
    assert len(list((tmp_path / "segments").iterdir())) == 1
    view = layerbank.open(tmp_path).view()
    for row, text in enumerate(view.table["sentence"]):
        np.testing.assert_array_equal(view.hidden(row), values[text]["hidden"])


def stored_keys(store):
    return sum(len(manifest.keys) for manifest in layerbank.open(store)._catalog.manifests)


@pytest.mark.parametrize("accident", ["ctrl-c", "two at once", "repeats in one segment"])
def test_compaction_and_copy_drop_repeats(study, tmp_path, monkeypatch, accident):
    store = shutil.copytree(study, tmp_path / "store")
    delete = Folder.delete

    def before_deleting(files, path):
        monkeypatch.setattr(Folder, "delete", delete)
        if accident == "ctrl-c":
            raise KeyboardInterrupt
        copy(store, store)  # sees both the old segments and their replacement
        delete(files, path)

    if accident == "repeats in one segment":
        catalog = Catalog(Folder(store))
        old = catalog.manifests[0]
        need = {feature: array.layers for feature, array in old.arrays.items()}
        piece = _rewrite.read_part(
            catalog, _rewrite.Part(old, np.arange(len(old.keys)), need), _rewrite.Wanted()
        )
        write_segment(catalog.files, "zarr", old.model, [piece, piece])
        catalog.files.delete(old.path)
    else:
        monkeypatch.setattr(Folder, "delete", before_deleting)
        with suppress(KeyboardInterrupt, LayerbankError):
            copy(store, store)
    assert accident == "two at once" or stored_keys(store) > 32
    copy(store, tmp_path / "other")
    with monkeypatch.context() as patch:
        patch.setattr(_merge, "SEGMENT_BYTES", 0)  # so that no segment is merged for being small
        copy(store, store)
    for place in (store, tmp_path / "other"):
        assert stored_keys(place) == 20 + 12
        for choice in [("tiny-bert_b", "first"), ("tiny-bert", "second")]:
            stores.assert_same(stores.everything(place, *choice), stores.everything(study, *choice))
    copy(store, store)
    assert copy(store, store)["bytes"].sum() == 0


def test_compaction_keeps_the_widest_type_and_every_layer(tmp_path, tiny_bert):
    texts = stores.sentences(6)
    extract(texts, tmp_path, tiny_bert, name="all")
    extract(
        texts[:3], tmp_path, tiny_bert, name="some", dtype="float32", layers=[1], attention=False
    )
    before = stores.everything(tmp_path, None, "all")
    copy(tmp_path, tmp_path)
    stores.assert_same(stores.everything(tmp_path, None, "all"), before)
    assert verify(tmp_path).empty and copy(tmp_path, tmp_path)["bytes"].item() == 0


def test_a_reader_is_told_to_open_a_compacted_store_again(study, tmp_path):
    store = shutil.copytree(study, tmp_path / "store")
    view = layerbank.open(store).view("tiny-bert", "first")
    view.pooled(0)
    copy(store, store)
    for read in (view.pooled, view.hidden):  # an array that was open, and one that was not
        with pytest.raises(LayerbankError, match=r"merged.*Open it again") as caught:
            read(0)
        assert "repair" not in str(caught.value)


def test_a_copy_does_not_take_a_name_from_another_dataset_unasked(study, tmp_path):
    stores.handmade(tmp_path, rows(1), name="second")
    with pytest.raises(LayerbankError, match="replace=True"):
        copy(study, tmp_path)
    assert len(layerbank.open(tmp_path).view()) == 1
    copy(study, tmp_path, replace=True)
    assert len(layerbank.open(tmp_path).view("tiny-bert", "second")) == 12


def test_removing_a_dataset_keeps_what_another_uses(tmp_path, tiny_bert):
    texts = stores.sentences(9)
    for name, part in [("first", texts[:3]), ("first", texts[:6]), ("second", texts[4:])]:
        extract(part, tmp_path, tiny_bert, name=name)
    before = stores.everything(tmp_path, None, "second")
    assert stores.cli("store", "remove", tmp_path, "--dataset", "first").exit_code == 0
    assert info(tmp_path)["segments"] == 2 and len(list((tmp_path / "tables").iterdir())) == 1
    stores.assert_same(stores.everything(tmp_path), before)
    assert verify(tmp_path).empty


def test_only_partial_segments_untouched_for_an_hour_are_abandoned(folder, expected):
    old, running = (folder / "segments" / f"{digit * 32}.zarr" / "hidden" for digit in "ab")
    for segment in (old, running):
        segment.mkdir(parents=True)
        (segment / "zarr.json").write_text("12345")
    (folder / "my notes.txt").write_text("mine")
    for path in folder.rglob("*"):
        os.utime(path, (0, time.time() - 4000))
    (running / "c.0.0.0.1a2b3c4d.partial").write_text("being written")
    assert remove(folder, abandoned=True) == 5
    assert (
        not old.parent.exists()
        and (running / "zarr.json").exists()
        and (folder / "my notes.txt").exists()
    )
    stores.assert_same(stores.everything(folder), expected)


def test_temporary_files_of_this_release_and_of_the_first_are_abandoned(folder, expected):
    record = next((folder / "manifests").iterdir())
    stopped = replacing(record)
    left = [stopped.__enter__(), record.with_name(f"{record.name}.1a2b3c4d.partial")]
    for path in left:
        path.write_text("123")
        os.utime(path, (0, time.time() - 4000))
    assert remove(folder, abandoned=True) == 6 and not any(path.exists() for path in left)
    stores.assert_same(stores.everything(folder), expected)


def test_info_gives_coverage_and_true_sizes(study):
    found = json.loads(stores.cli("store", "info", study, "--json").stdout)
    assert found["bytes"] == sum(
        path.stat().st_size for path in (study / "segments").rglob("*") if path.is_file()
    )
    assert [(d["name"], d["rows"]) for d in found["datasets"]] == [("first", 12), ("second", 12)]
    hidden = [
        (f["dataset"], f["model"], f["present"])
        for f in found["features"]
        if f["feature"] == "hidden"
    ]
    assert hidden == [
        ("first", "tiny-bert", 12),
        ("first", "tiny-bert_b", 12),
        ("second", "tiny-bert", 12),
    ]
    assert found["models"][0]["revision"][:12] in stores.cli("store", "info", study).stdout


def test_a_model_that_lacks_a_datasets_new_rows_is_reported(tmp_path):
    stores.handmade(tmp_path, rows(3), bos=True)
    for count in (4, 5, 6):  # after which the table that it was run on is gone
        stores.handmade(tmp_path, rows(count))
    assert "lacks hidden for 3 of 6 texts with org/toy+bos" in verify(tmp_path)["problem"][0]
    with pytest.raises(MissingFeatureError, match="--bos"):
        layerbank.open(tmp_path).view("toy+bos").require("pooled")


def test_the_neurox_layout_has_word_vectors_and_numbers_repeats(tmp_path, tiny_bert):
    extract(
        ["the  cat sat", "a roof", "the cat sat"], tmp_path / "store", tiny_bert, dtype="float32"
    )
    assert (
        stores.cli("store", "export", tmp_path / "store", "-o", tmp_path / "words.hdf5").exit_code
        == 0
    )
    # [CLS] the cat s ##a ##t [SEP]
    hidden, _ = tiny.plain_call(*tiny.plain(tiny_bert), "the cat sat")
    with h5py.File(tmp_path / "words.hdf5") as file:
        index = json.loads(file["sentence_to_index"][0])
        assert list(index.items()) == [
            ("the cat sat", "0"),
            ("a roof", "1"),
            ("the cat sat (Occurrence 2)", "2"),
        ]
        words = np.stack([hidden[:, 1], hidden[:, 2], hidden[:, 3:6].mean(1)], axis=1)
        np.testing.assert_allclose(file["2"], words, atol=1e-5)


def test_vectors_export_as_npy_and_parquet(reference, expected, tmp_path):
    np.testing.assert_array_equal(
        np.load(export(reference, tmp_path / "a.npy", pooling="last")), expected["pooled"][2::3]
    )
    masked = np.load(export(reference, tmp_path / "b.npy", feature="masked", layers=[1, 3]))
    np.testing.assert_array_equal(masked, expected["masked"][[1, 3]])
    table = pd.read_parquet(
        export(reference, tmp_path / "c.parquet", feature="contextual", layers=[2])
    )
    assert table.drop(columns="vector").iloc[1].tolist() == ["2", 1, 2, 0]
    np.testing.assert_array_equal(np.stack(table["vector"]), expected["contextual"][2, :, 0])


def test_an_export_never_replaces_a_store_or_shifts_rows(tmp_path, tiny_bert, monkeypatch):
    rows = [{"sentence": "a cat", "target": "dog"}, {"sentence": "a roof", "target": "roof"}]
    extract(rows, tmp_path / "store.h5", tiny_bert, on_bad_row="skip")
    for out, message in [
        ("store.h5", "is a store"),
        ("words.h5", "have no features"),
        ("a.txt", r"\.npy"),
    ]:
        with pytest.raises(LayerbankError, match=message):
            export(tmp_path / "store.h5", tmp_path / out)
    cut = (tmp_path / "store.h5").read_bytes()[:-100]
    (tmp_path / "cut.h5").write_bytes(cut)
    with pytest.raises(LayerbankError, match="damaged store"):
        export(tmp_path / "store.h5", tmp_path / "cut.h5", where={"target": "roof"})
    assert (tmp_path / "cut.h5").read_bytes() == cut
    (tmp_path / "cut.h5").unlink()
    monkeypatch.chdir(tmp_path)  # where a URL would become a folder named "memory:"
    with pytest.raises(LayerbankError, match="local file"):
        export(tmp_path / "store.h5", "memory://bucket/a.npy")
    assert [path.name for path in tmp_path.iterdir()] == ["store.h5"]


def test_a_growing_dataset_keeps_its_last_two_tables(tmp_path):
    stores.handmade(tmp_path, rows(1), name="other")  # which has the first version's table
    banks = []
    for count in range(1, 6):
        stores.handmade(tmp_path, rows(count))
        banks.append(layerbank.open(tmp_path))
    assert [len(list((tmp_path / name).iterdir())) for name in ("tables", "extractions")] == [3, 4]
    assert [len(banks[n].view(dataset="made").pooled(1)) for n in (0, 3, 4)] == [1, 4, 5]
    with pytest.raises(LayerbankError, match=r"'made' was changed.*Open it again"):
        banks[1].view(dataset="made")
    assert verify(tmp_path).empty


def test_a_copy_leaves_out_edited_rows_that_share_a_segment(tmp_path):
    stores.handmade(tmp_path / "a", rows(5))
    stores.handmade(tmp_path / "a", rows(2))
    copy(tmp_path / "a", tmp_path / "b")
    assert (stored_keys(tmp_path / "a"), stored_keys(tmp_path / "b")) == (7, 2)


def test_a_dataset_that_differs_only_in_its_context_is_not_swapped_unasked(tmp_path, tiny_gpt2):
    table = [{"sentence": "the cat sat", "text_context": "so"}]
    extract(table, tmp_path / "plain", tiny_gpt2, name="d")
    extract(table, tmp_path / "after", tiny_gpt2, name="d", context="text_context")
    plain, after = (layerbank.open(tmp_path / name).view().hidden(0) for name in ("plain", "after"))
    with pytest.raises(LayerbankError, match="replace=True"):
        copy(tmp_path / "after", tmp_path / "plain")
    with pytest.raises(LayerbankError, match="replace=True"):
        extract(table, tmp_path / "plain", tiny_gpt2, name="d", context="text_context")
    np.testing.assert_array_equal(layerbank.open(tmp_path / "plain").view().hidden(0), plain)
    copy(tmp_path / "after", tmp_path / "plain", replace=True)
    np.testing.assert_array_equal(layerbank.open(tmp_path / "plain").view().hidden(0), after)


def test_a_new_version_that_drops_over_a_tenth_of_the_rows_needs_replace(tmp_path, tiny_bert):
    texts = stores.sentences(10)
    table = [{"sentence": text, "reader": reader} for text in texts for reader in "ab"]
    options = {"name": "d", "attention": False, "tokens": False}
    extract(table, tmp_path, tiny_bert, **options)
    for smaller, where in [(table, {"reader": "a"}), (table[3:], None)]:
        with pytest.raises(LayerbankError, match=r"lacks (10|3) of its 20 rows.*replace=True"):
            extract(smaller, tmp_path, tiny_bert, where=where, **options)
    assert len(layerbank.open(tmp_path).view()) == 20
    extract(table[2:], tmp_path, tiny_bert, **options)
    assert len(layerbank.open(tmp_path).view()) == 18
    extract(table[:1], tmp_path, tiny_bert, replace=True, **options)
    assert len(layerbank.open(tmp_path).view()) == 1


def test_a_dropped_column_leaves_no_cell_feature_or_message_in_the_copy(tmp_path, tiny_bert):
    table = [
        {"sentence": "a roof", "paraphrase": "hush top", "target": "roof", "Annotator": "hush Ann"},
        {"sentence": "a cat", "paraphrase": "hush pet", "target": "hush", "Annotator": "hush Bo"},
    ]
    source, out = tmp_path / "a", tmp_path / "b.zip"
    extract(table, source, tiny_bert, on_bad_row="skip")
    for column, message in [
        ("anotator", "no column 'anotator'"),
        ("sentence", "cannot do without"),
    ]:
        with pytest.raises(LayerbankError, match=message):
            copy(source, out, drop_columns=[column])
    flags = [f"--drop-column={name}" for name in ("annotator", "paraphrase", "target", "lemmas")]
    assert (
        "columns 'id', 'sentence', 'spans'."
        in stores.cli("store", "copy", source, out, *flags).stderr
    )
    view = layerbank.open(out).view()
    assert b"hush" not in out.read_bytes() and verify(out).empty
    assert list(view.skipped) == [1] and stored_keys(out) == 2  # one text, and its target
    np.testing.assert_array_equal(view.targets(1), layerbank.open(source).view().targets(1))


def test_a_copy_of_a_view_has_its_model_site_and_rows(tmp_path):
    features = ("hidden", "neurons", "neurons_pooled")
    stores.handmade(tmp_path / "a", rows(5), features, chat=True)
    stores.handmade(tmp_path / "a", rows(5), features)
    part = layerbank.open(tmp_path / "a").view("org/toy", site="neurons").take([3, 1])
    copy(part, tmp_path / "b")
    view = layerbank.open(tmp_path / "b").view(site="neurons")
    np.testing.assert_array_equal(view.pooled(1), part.pooled(1))
    assert not view.store.view().has("hidden") and verify(tmp_path / "b").empty
    assert stored_keys(tmp_path / "b") == 2


def test_no_column_that_the_model_read_first_can_be_dropped(tmp_path, tiny_gpt2):
    template = (
        "{{ tools }}{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}"
    )
    talker = tiny.with_template(tiny_gpt2, tmp_path / "talker", template)
    turns = [{"role": "user", "content": "is it hot"}, {"role": "assistant", "content": "no"}]
    extract([{"messages": turns, "tools": [{"name": "feel"}]}], tmp_path / "talk", talker)
    extract(
        [{"sentence": "a cat", "before": "so"}], tmp_path / "story", tiny_gpt2, context="before"
    )
    for store, column in [("talk", "tools"), ("talk", "sentence_messages"), ("story", "before")]:
        with pytest.raises(LayerbankError, match="cannot do without"):
            copy(tmp_path / store, tmp_path / "copy", drop_columns=column)
    assert extract(f"{tmp_path / 'talk'}#data", tmp_path / "talk", talker)["texts"].item() == 0
