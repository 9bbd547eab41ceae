import pandas as pd
import pytest

from layerbank.data import read
from layerbank.data.table import parse_spans
from layerbank.errors import LayerbankError

PAIRS = pd.DataFrame(
    {
        "target": ["bank", "run", "mouse"],
        "sentence": ["A bank by the (bank).", "Run home !", "We saw two mice"],
        "sentence_2": ["Banks close .", "She ran and ran .", "The mouse broke"],
    }
)
FIRST, SECOND = ["15:19", "0:3", "11:15"], ["0:5", "12:15", "4:9"]
POSITIONS = PAIRS.assign(a=[4, 0, 3], b=[0, 3, 1])
BY_POSITION = {"target_index": "a", "sentence_2_target_index": "b"}
OFFSETS = PAIRS.assign(s1=[15, 0, 11], e1=[19, 3, 15], s2=[0, 12, 4], e2=[5, 15, 9])
BY_OFFSETS = {"spans": "s1:e1", "sentence_2_spans": "S2 : E2"}


def spans(data, **options):
    dataset = read(data, **options)
    assert not dataset.bad_rows
    return dataset.table["spans"].tolist(), dataset.table["sentence_2_spans"].tolist()


def words(row):
    dataset = read([row])
    assert not dataset.bad_rows
    sentence, cell = dataset.table.loc[0, ["sentence", "spans"]]
    return [sentence[start:end] for start, end in parse_spans(cell)]


@pytest.mark.parametrize("dropped", [[], ["target"]])
def test_positions_and_two_columns_of_offsets_give_the_targets_of_either_text(dropped):
    assert spans(POSITIONS.drop(columns=dropped), columns=BY_POSITION) == (FIRST, SECOND)
    assert spans(OFFSETS.drop(columns=dropped), columns=BY_OFFSETS) == (FIRST, SECOND)


def test_one_column_may_hold_a_position_for_each_text():
    table = PAIRS.assign(at=["4-0", "0-3", "3-1"])
    assert spans(table, columns=dict.fromkeys(BY_POSITION, "at")) == (FIRST, SECOND)
    unclear = read(table, columns={"target_index": "at"})
    assert "--column sentence_2_target_index=HEADER" in unclear.bad_rows[0].reason


@pytest.mark.parametrize("cell", ["0 2", "0,2", "[0, 2]", [0, 2], "0.0; 2.0", "０ ２"])
def test_several_positions_are_several_targets(cell):
    assert words({"sentence": "Spill the beans!", "Target Index": cell}) == ["Spill", "beans"]


def test_positions_count_the_corpus_s_own_words():
    row = {"sentence": "Well, don't go", "words": ["Well", ",", "do", "n't", "go"]}
    assert words(row | {"target_index": 2}) == ["do"]


def test_a_form_that_no_dictionary_has_is_taken_if_it_looks_like_the_target():
    row = {"sentence": "Ni glorbixen ta", "target": "glorbix", "language": "xx"}
    assert words(row | {"target_index": 1}) == ["glorbixen"]


@pytest.mark.parametrize("column", ["a", "b"])
def test_positions_from_1_are_refused(column):
    table = POSITIONS.assign(**{column: POSITIONS[column] + 1})
    name = "`target_index`" if column == "a" else "`sentence_2_target_index`"
    for rows in (table, table[:1]):
        with pytest.raises(LayerbankError, match=f"{name} seem to count from 1"):
            read(rows, columns=BY_POSITION)


def test_without_targets_a_position_past_the_last_word_shows_counting_from_1():
    table = POSITIONS.drop(columns="target").assign(a=[2, 1, 4])
    with pytest.raises(LayerbankError, match="count from 1: 4 stands for 'mice'"):
        read(table, columns=BY_POSITION)


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("2", "word 2 is 'by', and not the target 'bank'"),
        ("9", "there is no word 9: the text has 5 words"),
        ("-1", "'-1' is not a word's position"),
        ("1.5", "'1.5' is not a word's position"),
        ("1 4", "2 positions for the target 'bank'"),
    ],
)
def test_a_wrong_position_makes_its_row_bad(cell, reason):
    (bad,) = read(POSITIONS.assign(a=[cell, "0", "3"]), columns=BY_POSITION).bad_rows
    assert bad.row == 0 and reason in bad.reason


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(("text", "name"), [("1", "spans"), ("2", "sentence_2_spans")])
def test_offsets_from_1_are_refused(text, name, rows):
    table = OFFSETS[:rows].copy()
    table.loc[0, "target"] = "bank" if text == "1" else "banks"
    table[[f"s{text}", f"e{text}"]] += 1
    with pytest.raises(LayerbankError, match=f"`{name}` seem to count from 1"):
        read(table, columns=BY_OFFSETS)


def test_missing_offsets_leave_the_target_to_be_found_and_half_a_pair_is_bad(tmp_path):
    table = OFFSETS.assign(s1=[15, None, 11], e1=[19, None, None])
    table.to_csv(tmp_path / "pairs.csv", index=False, na_rep="NA")  # which writes 15.0
    dataset = read(tmp_path / "pairs.csv", columns=BY_OFFSETS)
    assert dataset.table["spans"].tolist() == [*FIRST[:2], ""]
    assert [bad.row for bad in dataset.bad_rows] == [2]


def test_offsets_in_two_columns_count_both_characters_of_a_line_break(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'sentence,start,end\r\n"One\r\ntwo three",5,8\r\n')
    row = read(tmp_path / "a.csv", columns={"spans": "start:end"}).table.iloc[0]
    assert row["sentence"][5:8] == "two" and row["spans"] == "5:8"


def test_new_positions_replace_a_dataset_s_spans():
    dataset = read(POSITIONS.assign(other=[1, 0, 3]), columns=BY_POSITION)
    assert spans(dataset, columns={"target_index": "other"})[0] == ["2:6", *FIRST[1:]]
