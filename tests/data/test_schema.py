"""A dataset's schema: from the headers, and as JSON."""

import json

import pandas as pd
import pytest

from layerbank.data import read
from layerbank.data.schema import Schema, TextColumn, word_columns

ASKED = {"role": "user", "content": "Rain?"}
CHAT = {"messages": [ASKED, {"role": "assistant", "content": "No."}], "tools": [{"name": "sky"}]}
PAIR = {
    "sentence": "A bank.",
    "sentence_2": "The bank.",
    "foil": "A.",
    "target": "bank",
    "before": "Look.",
}


def test_each_text_has_its_spans_and_its_context():
    dataset = read([PAIR | {"Idiom": "break the bank"}], context="before")
    schema = dataset.schema
    assert schema.texts == (
        TextColumn("sentence", "spans", context="text_context", links_rows=True),
        TextColumn("sentence_2", "sentence_2_spans", context="text_context", links_rows=True),
        TextColumn("foil", context="text_context"),
    )
    assert (schema.group, schema.group_is_text, schema.context) == ("idiom", True, "before")
    assert schema.contexts(dataset.table) == ["Look."]


def test_a_conversation_has_its_earlier_messages_as_context():
    dataset = read([CHAT, {"messages": [ASKED]}])
    schema = dataset.schema
    assert (schema.text("sentence").context, schema.tools, schema.group) == (
        "sentence_messages",
        "tools",
        "",
    )
    assert schema.contexts(dataset.table) == [json.dumps([ASKED], sort_keys=True), ""]


def test_word_columns_are_those_with_a_string_for_each_word():
    cells = {"plain": ["a", "b"], "quotes": ['", ', '"'], "one": ['a", "b'], "numbers": [1, 2]}
    table = pd.DataFrame(
        [{"word_spans": "0:1 2:3"} | {name: json.dumps(cells[name]) for name in cells}]
    )
    assert word_columns(table) == ["plain", "quotes"]
    schema = read([{"tokens": ["Dogs", "bark"], "pos": ["N", "V"]}]).schema
    assert (schema.text("sentence").words, schema.word_columns) == ("word_spans", ("pos",))


@pytest.mark.parametrize("row", [PAIR, CHAT, {"tokens": ["Go"], "pos": ["V"]}])
def test_a_schema_survives_json(row):
    schema = read([row]).schema
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema


@pytest.mark.parametrize(
    "change", [{"texts": []}, {"texts": [3]}, {"group": 3}, {"word_columns": None}]
)
def test_a_malformed_schema_is_refused(change):
    with pytest.raises(ValueError, match="the schema"):
        Schema.from_json(read([PAIR]).schema.to_json() | change)


def test_a_joined_schema_keeps_the_texts_and_words_of_both():
    columns = ["sentence", "foil", "gloss", "word_spans", "pos"]
    stored = Schema.of(columns, ["gloss"], has_words=True, word_columns=["pos"])
    joined = Schema.of(columns, ["foil"]).joined(stored)
    assert joined.text_names == ("sentence", "gloss", "foil")
    assert joined.has_words and joined.word_columns == ("pos",)
