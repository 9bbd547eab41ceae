"""`--format words`: a table with a row for each word."""

import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from layerbank.data import read
from layerbank.data.schema import word_columns
from layerbank.data.table import as_list, parse_spans
from layerbank.errors import LayerbankError

WORDS = ["NA", '"', "null", "a", "word", '"', "of", "New York", "007", "said,", '"Go"']
TABLE = pd.DataFrame(
    {
        "word": ["Go.", *WORDS],
        "zone": [1, *range(1, 12)],
        "item": [10] + [9] * 11,
        "RT": [None] + [300.5] * 11,
        "split": ["test"] + ["train"] * 11,
    }
).sort_values("word")
COLUMNS = {"text": "item", "position": "zone"}


def unquoted(separator):
    lines = [TABLE.columns, *TABLE.astype(object).fillna("").to_numpy()]
    return "".join(separator.join(map(str, line)) + "\n" for line in lines)


SAVE = {
    "a.csv": lambda path: TABLE.to_csv(path, index=False),
    "a.tsv.gz": lambda path: TABLE.to_csv(path, index=False, sep="\t"),
    "a.xlsx": lambda path: TABLE.to_excel(path, index=False),
    "a.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "a.parquet": TABLE.to_parquet,
    "unquoted.txt": lambda path: path.write_text(unquoted("\t")),
    "unquoted.dat": lambda path: path.write_text(unquoted(";")),
}


@pytest.mark.parametrize("name", SAVE)
def test_each_text_becomes_a_row_with_its_words_in_the_order_of_their_numbers(tmp_path, name):
    SAVE[name](tmp_path / name)
    dataset = read(tmp_path / name, format="words", columns=COLUMNS)
    table = dataset.table
    assert dataset.has_words and not dataset.bad_rows and word_columns(table) == ["zone", "RT"]
    assert table["sentence"].tolist() == [" ".join(WORDS), "Go."]
    assert table[["id", "item", "split"]].to_numpy().tolist() == [
        ["9", "9", "train"],
        ["10", "10", "test"],
    ]
    assert table["word_spans"][0].split()[7] == "22:30"
    assert as_list(table["zone"][0]) == [str(n) for n in range(1, 12)]
    assert table["RT"].map(as_list).tolist() == [["300.5"] * 11, [""]]


def test_a_tab_separated_word_keeps_quote_marks_that_no_program_would_add(tmp_path):
    (tmp_path / "a.tsv").write_text('word\ttext\n"Go"\t1\nnow\t1\n')
    assert read(tmp_path / "a.tsv", format="words").table["sentence"].tolist() == ['"Go" now']


def test_a_table_of_words_is_refused_without_its_options():
    path = Path(__file__).parents[1] / "fixtures/awkward/word-rows.csv"
    with pytest.raises(LayerbankError, match='format="words" columns="text=HEADER"'):
        read(path)
    with pytest.raises(LayerbankError, match=r"'sent_n'.*columns=.text=HEADER."):
        read(path, format="words")
    table = read(path, format="words", columns={"text": "sent_n"}).table
    assert table["sentence"].tolist() == ["The pear dropped.", "She left."]


def rows(texts, positions, **columns):
    return pd.DataFrame({"word": "a", "text": list(texts), "position": positions} | columns)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            rows("xxx", [1, 2, 2]),
            "several rows for one position, such as `position` 2 of `text` 'x'",
        ),
        (rows("xx", [1, "2b"]), "whole number, not '2b'"),
        (rows("x ", [1, 2]), "no `text` for 'a'"),
        (rows("xyx", 0).drop(columns="position"), 'columns="position=HEADER"'),
        (rows("xx", [1, 2], split=["a", "b"]), "same for all words"),
    ],
)
def test_rows_that_make_no_text_are_refused(table, message):
    with pytest.raises(LayerbankError, match=message):
        read(table, format="words")


@pytest.mark.parametrize(
    ("positions", "missing"),
    [
        ([1, 2, 1, 3], 2),
        ([1, 2, 2, 3], 1),
        ([0, 1, 1, 2], 0),
        ([1, 2, 4, 5], 3),
        ([1, 2, 3, 4], None),
    ],
)
def test_a_text_that_lacks_a_word_is_a_bad_row(positions, missing):
    bad_rows = read(rows("xxyy", positions), format="words").bad_rows
    assert [(bad.id, f"gap at `position` {missing}," in bad.reason) for bad in bad_rows] == [
        ("y", True)
    ] * (missing is not None)


def test_columns_under_our_names_stay_word_columns_and_a_text_may_have_a_context():
    table = pd.DataFrame(
        {"word": ["a", "b"], "sentence": 7, "id": [1, 2], "target": [0, 1], "title": "T"}
    )
    dataset = read(table, format="words", columns={"text": "sentence"}, context="title")
    row = dataset.table.iloc[0]
    assert row[["id", "sentence", "sentence_original", "text_context"]].tolist() == [
        "7",
        "a b",
        "7",
        "T",
    ]
    assert word_columns(dataset.table) == ["id_original", "target_original"]


def words_of(row):
    return [row["sentence"][start:end] for start, end in parse_spans(row["word_spans"])]


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("It is n't ( quite ) Ann 's , is it ?", "It isn't (quite) Ann's, is it?"),
        ("About .5 of the '90s", "About .5 of the '90s"),
        ("他 说 “ 好 ” ， OK 。", "他说“好”，OK。"),
        ("猫 が コーヒー を 飲む", "猫がコーヒーを飲む"),
        ("고양이가 잔다 .", "고양이가 잔다."),
    ],
)
def test_words_are_joined_as_running_text(words, text):
    row = read(pd.DataFrame({"word": words.split(), "text": 1}), format="words").table.iloc[0]
    assert (row["sentence"], words_of(row)) == (text, words.split())


@pytest.mark.parametrize("header", ["tokens", "sentence"])
def test_a_list_of_chinese_words_gets_no_spaces_either(header):
    assert read([{header: ["老师", "很", "高兴", "。"]}]).table["sentence"][0] == "老师很高兴。"


CONDITIONS = pd.read_csv(Path(__file__).parents[1] / "fixtures/awkward/item-condition.csv")


@pytest.mark.parametrize("dropped", [[], ["wordn"]])
@pytest.mark.parametrize("order", [["item", "cond"], ["cond", "item"]])
def test_two_conditions_never_become_one_text(dropped, order):
    table = CONDITIONS.sort_values(order).drop(columns=dropped)
    with pytest.raises(LayerbankError, match='columns="text=item,cond"'):
        read(table, format="words", columns={"text": "item"})
    both = read(table, format="words", columns={"Text": "ITEM, cond"}).table
    assert both["id"].tolist() == ["1/a", "1/b", "2/a", "2/b"]
    assert both["sentence"][1] == "The ferries leaves soon."
    one = read(table, format="words", columns={"text": "item"}, where={"cond": "b"}).table
    assert one["sentence"].tolist() == both["sentence"][1::2].tolist()


STORY = pd.DataFrame(
    {
        "word": "We ran home . It was late .".split(),
        "text": 1,
        "sent": [9] * 4 + [10] * 4,
        "n": [1, 2, 3, 4] * 2,
    }
)


def test_positions_may_start_again_in_each_sentence():
    with pytest.raises(LayerbankError, match='columns="position=sent,n"') as refusal:
        read(STORY, format="words", columns={"position": "n"})
    assert "participant" not in str(refusal.value)
    dataset = read(STORY[::-1], format="words", columns={"position": "sent,n"})
    assert (
        dataset.table["sentence"].tolist() == ["We ran home. It was late."] and not dataset.bad_rows
    )
    (bad,) = read(STORY.drop(5), format="words", columns={"position": "sent,n"}).bad_rows
    assert "gap at `n` 2" in bad.reason
    assert not read(STORY.drop(columns="n"), format="words").bad_rows


def test_a_selection_that_takes_words_out_of_a_text_makes_a_bad_row():
    (bad,) = read(STORY.drop(columns="n"), format="words", where={"word": ["We", "home"]}).bad_rows
    assert "gap at row 2" in bad.reason


def test_rows_for_each_participant_get_the_advice_to_average():
    table = pd.concat([rows("xx", [1, 2], subject=subject) for subject in "pq"])
    with pytest.raises(LayerbankError, match="average them first"):
        read(table, format="words")
    assert read(table, format="words", where={"subject": "q"}).table["sentence"].tolist() == ["a a"]


WHOLE = "The the cat saw the dog, and left."


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("text", ["text", "Sentence"])
def test_words_are_located_in_the_whole_text_and_keep_their_neighbours(first, text):
    table = pd.DataFrame(
        {"word": ["the", "CAT", "the", "dog"], "RT": [1, 2, 4, 5], "Sentence": WHOLE}
    )
    table = table.assign(text=7, position=table["RT"] + first)
    dataset = read(table, format="words", columns={"text": text})
    row = dataset.table.iloc[0]
    assert not dataset.bad_rows and row["sentence"] == WHOLE
    assert row["word_spans"] == "4:7 8:11 12:15 16:19 20:23"
    assert as_list(row["RT"]) == ["1", "2", "", "4", "5"]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("the cat saw", None),
        ("cat saw owl", "'owl' is not in"),
        ("saw cat", "order"),
        ("the", "several ways"),
    ],
)
def test_words_without_numbers_must_fit_the_whole_text_in_one_way(words, reason):
    dataset = read(
        pd.DataFrame({"word": words.split(), "text": 1, "sentence": WHOLE}), format="words"
    )
    if reason:
        assert reason in dataset.bad_rows[0].reason
    else:
        assert dataset.table["word_spans"][0] == "4:7 8:11 12:15"


def test_a_story_is_made_of_the_sentences_that_its_words_give():
    table = STORY.drop(columns="n").assign(sentence=["We  ran home."] * 4 + ["It was late."] * 4)
    assert read(table, format="words").table["sentence"].tolist() == ["We  ran home. It was late."]


def test_a_workbook_gives_its_words_as_it_shows_them(tmp_path):
    cells = [
        (0.5, "0%"),
        (1000, '"$"#,##0_);[Red]("$"#,##0)'),
        (2.5, "0.00\\ [$€-407]"),
        (7, "000"),
    ]
    cells += [(1999, "General"), (datetime.date(2020, 3, 4), "d-mmm"), (True, "General")]
    book = openpyxl.Workbook()
    book.active.append(["text", "word", "share"])
    for number, (value, number_format) in enumerate(cells, 2):
        book.active.append([max(number, 6), value, 0.25])
        book.active.cell(number, 2).number_format = number_format
        book.active.cell(number, 3).number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    dataset = read(tmp_path / "a.xlsx", format="words")
    assert words_of(dataset.table.iloc[0]) == ["50%", "$1,000", "2.50 €", "007", "1999"]
    assert as_list(dataset.table["share"][0]) == ["0.25"] * 5
    assert [bad.id for bad in dataset.bad_rows if "format the cell as text" in bad.reason] == [
        "7",
        "8",
    ]


@pytest.mark.parametrize(
    ("first", "is_sound"),
    [(" Ann lost  it. ", True), ("Ann lost", True), ("", True), ("Ann lost it!", False)],
)
def test_two_spellings_of_a_sentence_are_never_read_as_two_sentences(first, is_sound):
    table = pd.DataFrame({"word": ["lost", "it."], "text": 1, "sentence": [first, "Ann lost it."]})
    dataset = read(table.assign(language=["en", " EN"]), format="words")
    if is_sound:
        assert dataset.table["sentence"].tolist() == ["Ann lost it."] and not dataset.bad_rows
    else:
        assert "as their sentence" in dataset.bad_rows[0].reason


def with_ids(ids, **options):
    words = ["Dogs", "bark", "loudly", "Cats", "purr", "softly"]
    table = pd.DataFrame({"word": words, "text": ids, **options})
    return read(table, format="words").table[["id", "sentence"]].to_numpy().tolist()


@pytest.mark.parametrize("positions", [{}, {"position": [1, 2, 3] * 2}])
@pytest.mark.parametrize("typed", ["１", "1\u200b", "\u00a01", "1,0"])
def test_an_id_that_looks_the_same_is_the_same(typed, positions):
    texts = with_ids(["1", "1", typed, "2", "2", "2"], **positions)
    assert texts == [["1", "Dogs bark loudly"], ["2", "Cats purr softly"]]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ("1 1 NaN 2 2 2", "no `text` for 'loudly'"),
        ("1 1 1 1 NA NA", "no `text` for 'purr', 'softly'"),
        ("a a NA b b b", "no `text` for 'loudly'"),
        ("a a a nan nan nan", "no `text` for 'Cats'"),
        ("1 1 l 2 2 2", "only the word 'loudly' has the `text` 'l'"),
        ("1 1 01 2 2 2", "only the word 'loudly' has the `text` '01'"),
        ("dog dog Dog cat cat cat", "only the word 'loudly' has the `text` 'Dog'"),
    ],
)
def test_a_missing_or_mistyped_id_starts_no_text(ids, message):
    with pytest.raises(LayerbankError, match=message):
        with_ids(ids.split())


def test_a_condition_may_be_called_null():
    assert [name for name, _ in with_ids(["overt"] * 3 + ["null"] * 3)] == ["overt", "null"]
