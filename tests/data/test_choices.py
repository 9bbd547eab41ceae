import json

import numpy as np
import pandas as pd
import pytest

from layerbank.data import read
from layerbank.errors import LayerbankError
from layerbank.results.groups import groups

QUESTIONS = ["What barks?", "What is 2, doubled?", "Is ice hot?"]
CHOICES = [
    ["a cat", "the dog's pup", 'a "bird", or\nnot'],
    ["four", "None", "NA", "2 2"],
    ["yes", "no"],
]
TABLE = pd.DataFrame({"question": QUESTIONS, "choices": CHOICES, "answer": [1, 0, 1]})
# The right choice first, and then the others in their order.
EXPECTED = [["the dog's pup", "a cat", 'a "bird", or\nnot'], CHOICES[1], ["no", "yes"]]


def texts(dataset):
    rows = dataset.table[list(dataset.schema.choices)].to_numpy()
    return [list(filter(None, row)) for row in rows]


def assert_expected(dataset):
    assert not dataset.bad_rows
    assert texts(dataset) == EXPECTED
    assert dataset.schema.contexts(dataset.table, "foil_2") == QUESTIONS


def right(choices, answers):
    rows = [
        {"choices": own, "answer": answer} for own, answer in zip(choices, answers, strict=True)
    ]
    return read(rows).table["sentence"].tolist()


def labelled(choices):
    return dict(zip("ABCD", choices, strict=False))


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        str,
        lambda choices: str(np.array(choices, object)),
        lambda choices: repr(list(np.array(choices))),
        lambda choices: json.dumps(labelled(choices)),
        lambda choices: str({"text": np.array(choices), "label": np.array([*labelled(choices)])}),
        lambda choices: str([{"label": k, "text": v} for k, v in labelled(choices).items()]),
    ],
)
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_list_in_a_csv_file_is_read_however_it_was_printed(spell, separator, tmp_path):
    table = TABLE.assign(choices=list(map(spell, CHOICES))).rename(columns=str.title)
    table.to_csv(tmp_path / "quiz.csv", index=False, sep=separator)
    assert_expected(read(tmp_path / "quiz.csv"))


def test_typed_files_and_frames_keep_their_lists(tmp_path):
    TABLE.to_parquet(tmp_path / "quiz.parquet")
    TABLE.to_json(tmp_path / "quiz.jsonl", orient="records", lines=True)
    arrays = pd.read_parquet(tmp_path / "quiz.parquet")
    for data in (TABLE, arrays, tmp_path / "quiz.parquet", tmp_path / "quiz.jsonl"):
        assert_expected(read(data))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_choices_may_be_in_several_columns(suffix, tmp_path):
    table = pd.DataFrame(dict(zip("wxyz", row, strict=False)) for row in CHOICES).assign(
        goal=QUESTIONS, gold=[1, 0, 1]
    )
    write = {"csv": table.to_csv, "xlsx": table.to_excel, "parquet": table.to_parquet}[suffix]
    write(tmp_path / f"quiz.{suffix}", index=False)
    columns = ["choices=w, x,Y,z", "answer=gold"]
    assert_expected(read(tmp_path / f"quiz.{suffix}", columns=columns, context="goal"))


def test_r_s_missing_choices_are_none_and_a_gap_keeps_the_positions(tmp_path):
    (tmp_path / "quiz.csv").write_text("a,b,c,answer\nx,y,NA,0\nx,,z,2\n")
    dataset = read(tmp_path / "quiz.csv", columns={"choices": "a,b,c"})
    assert texts(dataset) == [["x", "y"], ["z", "x"]]


@pytest.mark.parametrize(
    "answers",
    [
        ["1.0", " 0", "１"],
        ["B", "a", "(B)"],
        ["the dog's pup", " Four", "NO"],
        [1, "A", "no"],
    ],
)
def test_an_answer_is_a_position_a_letter_or_the_text(answers):
    assert_expected(read(TABLE.assign(answer=answers)))


def test_an_answer_may_be_the_table_s_own_label():
    numbered = {"text": ["x", "y", "z"], "label": ["1", "2", "3"]}
    lettered = {"text": ["x", "y", "z"], "label": ["A", "B", "C"]}
    assert right([numbered, *[lettered] * 3], ["1", "C", "A", "B"]) == ["x", "z", "x", "y"]
    row = {"sol1": "x", "sol2": "y", "answer": "sol2"}
    assert texts(read([row], columns={"choices": "sol1,sol2"})) == [["y", "x"]]


def test_the_other_rows_show_whether_a_number_is_a_position_or_a_text():
    choices = [[1, 2, 3], [7, 8, 9], [4, 5, 6]]
    assert right(choices, [1, 0, 2]) == ["2", "7", "6"]
    assert right(choices, [1, 8, 6]) == ["1", "8", "6"]
    assert right(choices, [3, 8, 0]) == ["3", "8", ""]  # a mistyped text is no position
    table = pd.DataFrame({"choices": choices, "answer": [1, 8, 6]})
    assert read(table, where={"id": "1"}).table["sentence"].tolist() == ["1"]


@pytest.mark.parametrize(
    ("choices", "answers", "cause"),
    [
        ([["x", "y"]] * 3, [1, 2, 1], "count from 1"),
        ([[1, 2, 3]] * 2, [1, 2], "'1' means '1' as a choice's text, and '2' as a position from 0"),
        ([["B", "A"]], ["A"], "'A' as a choice's text, and 'B' as a letter"),
        ([["x", "y"]], [-1], "No row .* the answer '-1' names none of the 2 choices"),
        (["x; y"], [0], "No row .* not a list of texts"),
        ([{"x": 1, "y": 0}], ["x"], "No row .* not a list of texts"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(choices, answers, cause):
    with pytest.raises(LayerbankError, match=cause):
        right(choices, answers)


@pytest.mark.parametrize(
    ("choices", "answer", "reason"),
    [
        (["x", "y"], 5, "the answer '5' names none of the 2 choices, as a position from 0"),
        (["x", " ", "z"], 1, "names none of the 2 choices"),
        (["x", "y"], None, "`answer` is empty"),
        (["x"], 0, "must have from 2 to 256 texts, and has 1"),
        (list(map(str, range(300))), 0, "and has 300"),
        ("['x' 'y' ... 'z']", 0, "not a list of texts"),
        ([["x"], ["y"]], 0, "not a list of texts"),
        ('["x", "\\ud83d"]', 0, "half a character"),
    ],
)
def test_a_faulty_question_makes_only_its_row_bad(choices, answer, reason):
    rows = [*TABLE.to_dict("records"), {"question": "?", "choices": choices, "answer": answer}]
    dataset = read(rows)
    (bad,) = dataset.bad_rows
    assert bad.row == 3 and reason in bad.reason
    assert texts(dataset)[:3] == EXPECTED


def test_choices_that_look_like_lists_stay_as_they_are():
    assert right([["['a', 'b']", "['b']"]], [0]) == ["['a', 'b']"]


def test_a_question_is_never_left_out_unasked():
    table = TABLE.rename(columns={"question": "goal"})
    with pytest.raises(LayerbankError, match=r"has texts in 'goal'.*context="):
        read(table)
    assert not read(table, context="").context
    (bad,) = read(TABLE.assign(question=[*QUESTIONS[:2], " "])).bad_rows
    assert (bad.row, bad.reason) == (2, "`question` is empty, so the choices have no question")
    with_passage = read(TABLE.assign(passage="Once upon a time."), context="passage")
    assert "does not see `question`" in with_passage.notes[0]


def test_a_sentence_beside_choices_needs_a_role():
    table = TABLE.rename(columns={"question": "sentence"})
    with pytest.raises(LayerbankError, match='context="sentence"'):
        read(table)
    assert_expected(read(table, context="sentence"))
    renamed = read(table, columns={"other": "choices"})
    for aside in (renamed, read(table.drop(columns="answer")), read(table.assign(choices=2))):
        assert aside.table["sentence"].tolist() == QUESTIONS and not aside.schema.choices


def test_choices_without_answers_are_refused():
    with pytest.raises(LayerbankError, match="answer=HEADER"):
        read(TABLE.rename(columns={"answer": "label"}))


def test_a_saved_table_and_a_dataset_are_read_again_alike(tmp_path):
    read(TABLE).table.to_csv(tmp_path / "quiz.csv", index=False)
    assert_expected(read(tmp_path / "quiz.csv"))
    dataset = read(TABLE.assign(other=[0, 3, 0]))
    assert_expected(read(dataset, texts="other"))
    changed = read(dataset, columns={"answer": "other"})
    assert changed.table["sentence"].tolist() == ["a cat", "2 2", "yes"]


def test_questions_are_grouped_by_their_text_and_not_by_their_answer():
    choices = [f"word {number}" for number in range(10)]
    rows = [{"question": f"Why {n // 2}?", "choices": choices, "answer": n % 10} for n in range(40)]
    dataset = read(rows)
    assert groups(dataset.table, dataset.schema).tolist() == [n // 2 for n in range(40)]
    prompted = read([row | {"question": "Pick one."} for row in rows[:10]])
    assert groups(prompted.table, prompted.schema).tolist() == list(range(10))
