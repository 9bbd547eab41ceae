"""Pairs, foils and further texts."""

import pandas as pd
import pytest

from layerbank.data import Dataset, read
from layerbank.errors import LayerbankError


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.xlsx", "a.jsonl"])
def test_sentence1_and_sentence2_are_a_pair_with_targets_in_both(tmp_path, name):
    frame = pd.DataFrame({"Sentence1": ["A big act."], "sentence 2": ["He acts."], "string": ["act"]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "a.txt", index=False, sep="\t")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    dataset = read(tmp_path / name, columns={"target": "string"})
    assert dataset.texts == ("sentence", "sentence_2")
    assert dataset.table.loc[0, ["spans", "sentence_2", "sentence_2_spans"]].tolist() == [
        "6:9",
        "He acts.",
        "3:7",
    ]


def test_a_header_can_name_a_pair(tmp_path):
    (tmp_path / "a.csv").write_text('"Yes, sir.",No.,2.5\n')
    table = read(tmp_path / "a.csv", header="sentence1,sentence2,score").table
    assert table.to_dict("records") == [
        {"id": "1", "sentence": "Yes, sir.", "sentence_2": "No.", "score": "2.5"}
    ]


def test_a_table_that_release_1_read_keeps_its_names():
    row = {"sentence": "A.", "sentence1": "B.", "sentence2": "C.", "Foil": "D.", "Word spans": "0:1"}
    dataset = read([row])
    assert dataset.table.to_dict("records") == [{"id": "1", **row}]
    assert dataset.texts == ("sentence",) and not dataset.has_words
    assert "--column 'foil=Foil'" in dataset.notes[1]


def test_a_table_that_release_1_extracted_gets_no_bad_row():
    row = {"sentence": "The [ice].", "sentence_2": "See [3", "foil": "x" * 100_001, "target": "ice"}
    dataset = read([row], marks="[]")
    assert not dataset.bad_rows and dataset.texts == ("sentence", "sentence_2")
    assert dataset.table.loc[0, ["spans", "sentence_2_spans"]].tolist() == ["4:7", ""]
    assert any("`sentence_2` has no targets in 1 row" in note for note in dataset.notes)
    assert "100,001 characters" in read([row], texts="foil").bad_rows[0].reason


def test_further_texts_are_named_and_outlast_a_second_reading():
    rows = [{"good": "A.", "bad": "B.", "Gloss": " ", "n": "1"}]
    dataset = read(rows, columns={"sentence": "good", "foil": "bad"}, texts=["gloss", "bad"])
    assert dataset.texts == read(dataset, where={"n": "1"}).texts == ("sentence", "foil", "Gloss")
    assert dataset.table["Gloss"][0] == ""
    with pytest.raises(LayerbankError, match="--text: there is no column 'other'"):
        read(dataset, texts="other")


def test_a_stored_table_of_release_1_gains_no_texts_or_words():
    table = pd.DataFrame({"id": ["1"], "sentence": ["A"], "foil": ["tin"], "word_spans": ["0:1"]})
    dataset = read(Dataset("old", table), where={"id": "1"})
    assert dataset.texts == ("sentence",) and not dataset.has_words
    assert read(dataset, texts="foil").texts == ("sentence", "foil")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_cells_with_line_breaks_survive_in_a_long_file(tmp_path, ending):
    frame = pd.DataFrame({"sentence": [f"One {'x' * (n % 90)},\ntwo\n{n}." for n in range(4000)], "n": "a"})
    frame.to_csv(tmp_path / "a.csv", index=False, lineterminator=ending)
    assert read(tmp_path / "a.csv").table["sentence"].tolist() == frame["sentence"].tolist()
