"""Pairs, foils, further texts, contexts and conversations."""

import csv
import json
from pathlib import Path

import pandas as pd
import pytest

from layerbank.data import Dataset, read
from layerbank.data.schema import Schema
from layerbank.errors import LayerbankError

AWKWARD = Path(__file__).parents[1] / "fixtures/awkward"


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.xlsx", "a.jsonl"])
def test_sentence1_and_sentence2_are_a_pair_with_targets_in_both(tmp_path, name):
    frame = pd.DataFrame(
        {"Sentence1": ["A big act."], "sentence 2": ["He acts."], "string": ["act"]}
    )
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


def test_every_header_is_recognised_in_any_letter_case():
    row = {"SENTENCE": "A b.", "Sentence 2": "C d.", "Foil": "E.", "Word spans": "0:1 2:3"}
    dataset = read([row | {"Sentence_2_Spans": "2-3"}])
    assert dataset.texts == ("sentence", "sentence_2", "foil") and dataset.has_words
    assert dataset.table["sentence_2_spans"][0] == "2:3"


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"foil": "x" * 1_000_001}, "`foil` has 1,000,001 characters"),
        ({"sentence_2": "No such word."}, "in `sentence_2`, the target 'ice' is not"),
        ({"word_spans": "the last"}, "in `word_spans`, the spans 'the last' are not"),
    ],
)
def test_a_fault_in_any_text_or_offsets_is_one_bad_row(cells, reason):
    row = {"sentence": "Thin ice", "sentence_2": "Ice", "foil": "Thin", "word_spans": "0:4 5:8"}
    dataset = read([row | {"target": "ice"}, row | {"target": "ice"} | cells])
    assert dataset.texts == ("sentence", "sentence_2", "foil") and dataset.has_words
    assert [(bad.row, reason in bad.reason) for bad in dataset.bad_rows] == [(1, True)]


def test_a_flag_named_foil_is_no_text():
    rows = [{"sentence": "A.", "Foil": flag} for flag in (0, 1)]
    with pytest.raises(LayerbankError, match='columns="other_foil=foil"'):
        read(rows)
    assert read(rows, columns={"other_foil": "foil"}).texts == ("sentence",)


def test_a_stored_pair_without_its_target_stays_sound_when_rows_are_chosen():
    cells = {"id": "1", "sentence": "Ice", "spans": "0:3", "target": "ice", "Foil": "tin"}
    table = pd.DataFrame([cells | {"sentence_2": "Snow", "sentence_2_spans": ""}])
    schema = Schema.of(table.columns, ["sentence_2"])
    dataset = read(Dataset("old", table, schema=schema), where={"id": "1"})
    assert dataset.table.equals(table) and dataset.schema == schema and not dataset.bad_rows


def test_further_texts_are_named_and_outlast_a_second_reading():
    rows = [{"good": "A.", "bad": "B.", "Gloss": " ", "n": "1"}]
    dataset = read(rows, columns={"sentence": "good", "foil": "bad"}, texts=["gloss", "bad"])
    assert dataset.texts == read(dataset, where={"n": "1"}).texts == ("sentence", "foil", "Gloss")
    assert dataset.table["Gloss"][0] == ""
    with pytest.raises(LayerbankError, match="texts=: there is no column 'other'"):
        read(dataset, texts="other")


def test_a_stored_table_of_release_1_gains_no_texts_or_words():
    table = pd.DataFrame({"id": ["1"], "sentence": ["A"], "foil": ["tin"], "word_spans": ["0:1"]})
    dataset = read(Dataset("old", table), where={"id": "1"})
    assert dataset.texts == ("sentence",) and not dataset.has_words
    assert read(dataset, texts="foil").texts == ("sentence", "foil")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_cells_with_line_breaks_survive_in_a_long_file(tmp_path, ending):
    frame = pd.DataFrame(
        {"sentence": [f"One {'x' * (n % 90)},\ntwo\n{n}." for n in range(4000)], "n": "a"}
    )
    frame.to_csv(tmp_path / "a.csv", index=False, lineterminator=ending)
    assert read(tmp_path / "a.csv").table["sentence"].tolist() == frame["sentence"].tolist()


def test_a_text_of_100_000_words_is_read_from_a_csv_file_and_its_target_found(tmp_path):
    text, limit = "Some words, café. " * 33_334 + "The end.", csv.field_size_limit()
    pd.DataFrame({"sentence": [text], "target": "end"}).to_csv(tmp_path / "a.csv", index=False)
    row = read(tmp_path / "a.csv").table.iloc[0]
    assert (row["sentence"], row["spans"]) == (text, f"{len(text) - 4}:{len(text) - 1}")
    assert csv.field_size_limit() == limit


def test_a_list_of_words_is_joined_in_every_text_column():
    assert read(AWKWARD / "foil-list.jsonl").table["foil"].tolist() == ["The keys are here ."]
    rows = [
        {"sentence": "A.", "gloss": ["b", "c"], "before": ["One.", "Two."]},
        {"sentence": "B.", "gloss": "d"},
    ]
    table = read(rows, texts="gloss", context="before").table
    assert table[["gloss", "text_context"]].to_numpy().tolist() == [["b c", "One. Two."], ["d", ""]]


@pytest.mark.parametrize("cell", [{"en": "A."}, [["a"], ["b"]], [{"speaker": "A", "said": "Hi."}]])
def test_another_list_or_an_object_is_no_text(cell):
    for name in ("sentence", "paraphrase", "foil"):
        dataset = read([{"sentence": "A.", name: "B."}, {"sentence": "C.", name: cell}], texts=name)
        assert [(bad.row, "list or an object" in bad.reason) for bad in dataset.bad_rows] == [
            (1, True)
        ]


def test_printed_lists_and_numbered_sentences_are_refused_but_brackets_are_text():
    dataset = read(AWKWARD / "lists.csv", columns={"sentence": "tokens"})
    assert ["printed list" in bad.reason for bad in dataset.bad_rows] == [True, True]
    texts = ["[1]", "[sic] and [so on]", '{"a": 1}']
    dataset = read(texts)
    assert dataset.table["sentence"].tolist() == texts and not dataset.bad_rows
    numbered = [{"sentence": 1, "word": "The"}]
    with pytest.raises(LayerbankError, match="holds numbers"):
        read(numbered)
    assert read(numbered, columns={"sentence": "sentence"}).table["sentence"][0] == "1"


def test_a_context_must_be_asked_for_and_outlasts_a_second_reading():
    rows = [
        {"sentence": "B.", "Context": "A. ", "n": "1"},
        {"sentence": "C.", "Context": " ", "n": "2"},
    ]
    assert read(rows).context == "" and "text_context" not in read(rows).table
    dataset = read(rows, context="context")
    assert (dataset.context, dataset.texts) == ("Context", ("sentence",))
    assert dataset.table["text_context"].tolist() == ["A. ", ""]
    again = read(dataset, where={"n": "1"})
    assert again.context == "Context" and again.table.equals(dataset.table[:1])
    assert read(dataset, context="n").table["text_context"].tolist() == ["1", "2"]
    for name, message in (("other", "no column 'other'"), ("sentence", "names the sentence")):
        with pytest.raises(LayerbankError, match=message):
            read(rows, context=name)


def chat(*contents):
    return [
        {"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)
    ]


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv", "frame"])
def test_the_last_message_is_the_sentence(tmp_path, kind):
    chats = [chat("Où?", "It rained."), [{"content": "Rain?", "role": "User ", "name": "Ana"}]]
    frame = pd.DataFrame({"messages": chats, "target": "rain"})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.assign(messages=list(map(json.dumps, chats))).to_csv(tmp_path / "a.csv", index=False)
    dataset = read(
        pd.read_parquet(tmp_path / "a.parquet") if kind == "frame" else tmp_path / f"a.{kind}"
    )
    assert dataset.conversations and not dataset.bad_rows
    assert dataset.table[["sentence", "spans"]].to_numpy().tolist() == [
        ["It rained.", "3:9"],
        ["Rain?", "0:4"],
    ]
    assert dataset.table["sentence_messages"].tolist() == [
        '[{"content":"Où?","role":"user"},{"content":"It rained.","role":"assistant"}]',
        '[{"content":"Rain?","name":"Ana","role":"user"}]',
    ]


def test_chosen_and_rejected_keep_their_own_messages():
    rows = [{"chosen": chat("A?", "Yes."), "rejected": chat("A?", "No."), "prompt": "A?"}]
    with pytest.raises(LayerbankError, match=r'columns=."sentence=chosen", "foil=rejected"'):
        read(rows)
    columns = {"sentence": "chosen", "foil": "rejected"}
    dataset = read(rows, columns=columns)
    assert dataset.table.loc[0, ["sentence", "foil"]].tolist() == ["Yes.", "No."]
    swapped = read(dataset, columns={"sentence": "foil", "foil": "sentence"})
    assert swapped.conversations and json.loads(swapped.table["sentence_messages"][0]) == chat(
        "A?", "No."
    )
    with pytest.raises(LayerbankError, match="`prompt` does not"):
        read(rows, columns=columns, texts="prompt")
    assert "their own prompt" in read(rows, columns=columns, context="prompt").bad_rows[0].reason


@pytest.mark.parametrize("prompt", ["A?", chat("A?")])
def test_replies_follow_the_prompt_that_context_names(prompt):
    whole = {"sentence": chat("A?", "Yes."), "foil": chat("A?", "No.")}
    rows = [{"prompt": prompt} | {name: messages[1:] for name, messages in whole.items()}]
    assert "stands alone" in read(rows).bad_rows[0].reason
    joined, expected = read(rows, context="prompt"), read([whole]).table
    assert joined.conversations and not joined.context and not joined.bad_rows
    pd.testing.assert_frame_equal(joined.table[expected.columns], expected)


def test_a_malformed_conversation_is_a_bad_row_with_its_reason():
    cases = {
        "no list of messages": [],
        "there is no list": "Hello.",
        "message 2 has no text as its `role`": [*chat("A?"), {"content": "B."}],
        "message 1 has no text as its `role`": ["A?"],
        "message 2 has no text as its `content`": chat("A?", None),
        "message 1 has a part of type 'image'": chat([{"type": "image"}], "B."),
        "10,002 messages, and the limit is 10,000": chat(*[""] * 10_001, "B."),
        "the last message is empty": chat("A?", " "),
        "1,000,001 characters": chat("a" * 10**6, "b"),
        "`sentence` is empty": None,
    }
    dataset = read([{"messages": messages} for messages in (chat("A?", "B."), *cases.values())])
    assert [bad.row for bad in dataset.bad_rows] == list(range(1, len(cases) + 1))
    assert all(reason in bad.reason for reason, bad in zip(cases, dataset.bad_rows, strict=True))
    assert read(dataset, seed=1, texts="sentence").bad_rows == dataset.bad_rows
