"""Lists of words with lists of tags beside them."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import layerbank
from layerbank.data import controls, read
from layerbank.data.schema import word_columns
from layerbank.data.table import as_list
from layerbank.errors import LayerbankError
from layerbank.extract import extract

ROWS = [
    {
        "id": "a",
        "tokens": ["New York", "=", '"'],
        "ner_tags": [1, 0, 0],
        "label": ["I", "L", "I"],
        "topics": ["x"],
    },
    {"id": "b", "tokens": ["é", "'"], "ner_tags": [0, -100], "label": ["L", "L"], "topics": []},
]


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "frame"])
def test_tokens_become_a_sentence_and_lists_of_their_length_word_columns(tmp_path, kind):
    frame = pd.DataFrame(ROWS)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    dataset = read(
        pd.read_parquet(tmp_path / "a.parquet") if kind == "frame" else tmp_path / f"a.{kind}"
    )
    table = dataset.table
    assert dataset.has_words and not dataset.bad_rows
    assert table["sentence"].tolist() == ['New York = "', "é '"]
    assert table["word_spans"].tolist() == ["0:8 9:10 11:12", "0:1 2:3"]
    assert word_columns(table) == ["label", "ner_tags"]
    assert [as_list(table[name][0]) for name in ("ner_tags", "label")] == [
        ["1", "0", "0"],
        ["I", "L", "I"],
    ]


CLASSES = {"names": ["O", "B-LOC"], "_type": "ClassLabel"}


@pytest.mark.parametrize("feature", [{"feature": CLASSES, "_type": "Sequence"}, [CLASSES]])
def test_parquet_tags_get_the_names_of_their_class_label(tmp_path, feature):
    features = {"id": {"dtype": "string", "_type": "Value"}, "ner_tags": feature}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(ROWS, metadata=metadata), tmp_path / "a.parquet")
    tags = read(tmp_path / "a.parquet").table["ner_tags"].map(as_list)
    assert tags.tolist() == [["B-LOC", "O", "O"], ["O", ""]]


def test_parquet_with_too_many_tags_is_refused_before_they_are_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("layerbank.data.readers._typed.MAX_CELLS", 1000)
    pq.write_table(
        pa.table({"tokens": [["a"]], "tags": [np.zeros(1000, int)]}), tmp_path / "a.parquet"
    )
    with pytest.raises(LayerbankError, match="1,001 words, tags"):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"words": ["a", "b", "c"], "kind": ["x", "y"]}, "`kind` has 2 values for 3 words"),
        ({"words": ["a"], "kind": []}, "`kind` has 0 values for 1 word"),
        ({"words": ["a", " "], "kind": ["x", "y"]}, "`words` has an empty word"),
        ({"words": "a b", "kind": ["x", "y"]}, "`words` is not a list of words"),
        ({"words": [], "kind": []}, "`sentence` is empty"),
    ],
)
def test_a_list_that_does_not_fit_is_a_bad_row(row, reason):
    dataset = read([{"words": ["a", "b"], "kind": ["x", "y"]}, row])
    assert [(bad.row, bad.reason) for bad in dataset.bad_rows] == [(1, reason)]
    assert word_columns(dataset.table) == ["kind"]


def test_tags_that_never_fit_are_bad_rows_too():
    (bad,) = read([{"tokens": ["a", "b"], "tags": ["O"]}]).bad_rows
    assert bad.reason == "`tags` has 1 value for 2 words"


def test_lists_under_our_names_are_not_misread():
    row = {
        "forms": ["Dogs", "ran"],
        "tokens": [1],
        "lemmas": ["dog", "run"],
        "spans": ["PER: Dogs"],
    }
    dataset = read([row], columns={"sentence": "forms"})
    assert dataset.table["sentence"][0] == "Dogs ran" and not dataset.bad_rows
    assert word_columns(dataset.table) == ["lemma"] and "lemmas" not in dataset.table


def test_tokens_beside_a_sentence_are_found_in_it():
    dataset = read(
        [{"sentence": "It's  so.", "tokens": ["It", "'s", "so", "."], "pos": [1, 2, 3, 4]}]
    )
    assert dataset.table["word_spans"][0] == "0:2 2:4 6:8 8:9"
    assert word_columns(dataset.table) == ["tokens", "pos"]


def test_words_beside_sentences_are_the_corpuss_own_if_most_of_them_match():
    fitting = {"sentence": "Hit roof", "words": ["Hit", "roof"], "tags": ["V", "N"]}
    dataset = read([fitting, fitting | {"words": ["roof"]}, fitting | {"tags": ["V"]}])
    assert [bad.reason for bad in dataset.bad_rows] == [
        "in `words`, the words do not match `sentence`",
        "`tags` has 1 value for 2 words",
    ]
    pieces = read([{"sentence": "Hit roof", "tokens": ["hit", "ro", "##of"]}])
    assert not (pieces.has_words or pieces.bad_rows) and "do not match" in pieces.notes[0]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_word_columns_survive_selection_and_writing(tmp_path, suffix):
    given = {"target": "York", "literal_1": "York won.", "literal_2": "To York."}
    dataset = read(read([row | given for row in ROWS]), where={"id": "a"})
    controls(dataset, ["York."], out=tmp_path / f"a{suffix}")
    again = read(tmp_path / f"a{suffix}")
    pd.testing.assert_frame_equal(again.table, dataset.table)
    assert (
        dataset.has_words and again.has_words and word_columns(again.table) == ["label", "ner_tags"]
    )


def test_words_are_given_up_with_their_sentence_and_take_no_marks():
    assert not read(read(ROWS), columns={"sentence": "id"}).has_words
    with pytest.raises(LayerbankError, match="has its own words"):
        read([{"tokens": ["[", "a", "]"]}], marks="[]")


def test_word_columns_survive_a_store(tmp_path, tiny_bert):
    extract(ROWS, tmp_path / "a", tiny_bert, attention=False)
    extract(f"{tmp_path / 'a'}#data", tmp_path / "b", tiny_bert, attention=False, where={"id": "a"})
    view = layerbank.open(tmp_path / "b").view()
    assert [tuple(span) for span in view.word_spans(0)] == [(0, 8), (9, 10), (11, 12)]
    assert word_columns(view.table) == ["label", "ner_tags"]
