import csv

import pandas as pd
import pytest

from layerbank.data import controls, read
from layerbank.errors import LayerbankError

ROW = {
    "idiom": "break the ice",
    "sentence": "A joke broke the ice at once.",
    "paraphrase": "A joke eased it.",
}
PLAIN = ["We put some ice in our drinks.", "There was ice on every road today."]


def found(table):
    return {table.loc[0, "literal_1"], table.loc[0, "literal_2"]}


@pytest.mark.parametrize(
    "unfit",
    [
        {"sentence": "Games can help in breaking the ice."},
        {"sentence": "By then the ice was well broken."},
        {"sentence": "That rice is such a nice dish."},
        {"sentence": "Ice and more ice lay all around."},
        {"sentence": "They went to hear Vanilla Ice sing."},
        {"sentence": "Such excuses cut no ice with her.", "idiom": "cut no ice", "label": "I"},
        {"sentence": "x", "paraphrase": "Her plans were all kept in ice.", "idiom": "keep on ice"},
        {"sentence": "A joke melted the ice at once."},
    ],
    ids=["idiom", "passive", "part", "twice", "name", "other idiom", "its rewording", "near copy"],
)
def test_a_sentence_of_just_the_right_length_is_passed_over_if_unfit(unfit):
    longer = [
        "We put some ice in all of our drinks.",
        "There was black ice on every single road today.",
    ]
    assert found(controls([ROW], [unfit, *({"sentence": text} for text in longer)])) == set(longer)


def test_the_nearest_lengths_win_and_the_target_is_located_in_all_three():
    corpus = ["Ice is cold stuff.", *PLAIN, "All of the ice in that old freezer had to go."]
    table = controls([ROW], corpus)
    assert found(table) == set(PLAIN)
    assert table.loc[0, ["target", "spans"]].tolist() == ["ice", "17:20"]
    for column in ("literal_1", "literal_2"):
        start = table.loc[0, column].index("ice")
        assert table.loc[0, f"{column}_spans"] == f"{start}:{start + 3}"


def test_the_two_controls_are_not_rewordings_of_each_other():
    corpus = [
        PLAIN[0],
        "We put some ice in our glasses.",
        "There was black ice on every single road today.",
    ]
    assert corpus[2] in found(controls([ROW], corpus))


def test_an_earlier_content_word_serves_where_the_last_has_no_controls():
    table = controls(
        [ROW], [PLAIN[0], "She broke her arm while out skiing.", "My old kettle broke last night."]
    )
    assert table.loc[0, ["target", "spans"]].tolist() == ["broke", "7:12"]


def test_given_targets_and_controls_are_kept_and_rows_without_any_stay():
    rows = [
        ROW | {"target": "ice", "literal_1": "Thick ice covered the lake."},
        ROW | {"target": "joke"},
        ROW | {"target": "break ice"},
    ]
    table = controls(rows, PLAIN)
    assert table["target"].tolist() == ["ice", "joke", "ice"]
    assert (
        table.loc[0, "literal_1"] == "Thick ice covered the lake."
        and table.loc[0, "literal_2"] in PLAIN
    )
    assert table.loc[1, ["spans", "literal_1", "literal_2"]].tolist() == ["2:6", "", ""]


def test_without_an_idiom_the_words_before_the_target_stand_for_it():
    row = {"sentence": ROW["sentence"], "target": "ice"}
    assert found(controls([row], ["Then my uncle broke the ice nicely.", *PLAIN])) == set(PLAIN)


def test_japanese_controls():
    row = {"idiom": "腹を割る", "sentence": "二人は腹を割って話した。", "target": "腹"}
    plain = ["朝から腹がとても痛い。", "猫が白い腹を見せて寝る。"]
    assert found(controls([row], ["今夜こそ腹を割らないか。", *plain])) == set(plain)


def test_the_seed_chooses_among_equals():
    corpus = [f"{a}1 {a}2 {a}3 ice {a}4 {a}5 {a}6" for a in "bcdfghjk"]
    draws = [frozenset(found(controls([ROW], corpus, seed=seed))) for seed in (0, 0, 1, 2, 3)]
    assert draws[0] == draws[1] and len(set(draws)) > 1


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_the_written_table_runs_no_formula_and_reads_back_the_same(tmp_path, suffix):
    rows = [
        ROW | {"id": "-a1", "sentence": "=1+1 broke the ice at once.", "a|b": "@x", "note": "\t=2"},
        ROW
        | {
            "id": "007",
            "sentence": "'=1+1' broke\rthe\r\nice at once.",
            "a|b": "'@x",
            "note": "NA",
        },
    ]
    out = tmp_path / "new" / f"table{suffix}"
    table = controls(
        rows, ["- We put ice in our drinks.", ' +44 "trucks" carry ice; daily'], out=out
    )
    assert table["sentence"].tolist() == [row["sentence"] for row in rows]
    again = read(out)
    pd.testing.assert_frame_equal(again.table, table)
    assert not again.bad_rows
    assert [path.name for path in out.parent.iterdir()] == [out.name]
    if suffix in (".csv", ".tsv"):
        with out.open(newline="", encoding="utf-8") as file:
            cells = [
                cell
                for row in csv.reader(file, delimiter="," if suffix == ".csv" else "\t")
                for cell in row
            ]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_mistakes_are_explained_and_nothing_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    data = tmp_path / "data.csv"
    pd.DataFrame([ROW]).to_csv(data, index=False)
    before = data.read_bytes()
    for arguments, options, message in [
        ((data, PLAIN), {"out": data}, "overwrite"),
        ((f"~/{data.name}", PLAIN), {"out": data}, "overwrite"),
        ((data, PLAIN), {"out": f"~/{data.name}"}, "overwrite"),
        ((data, PLAIN), {"out": tmp_path / "a.xlsx"}, r"ends in one of \.csv"),
        ((data, PLAIN[:1]), {}, "larger corpus"),
        ((data, [{"text": "Ice."}]), {}, 'corpus_columns="sentence=HEADER"'),
        ((PLAIN, PLAIN), {}, "no `target`"),
        (([ROW | {"target": "snow"}], PLAIN), {}, "'snow'"),
    ]:
        with pytest.raises(LayerbankError, match=message):
            controls(*arguments, **options)
    assert data.read_bytes() == before


def test_escaped_cells_as_release_1_wrote_them_read_back(tmp_path):
    (tmp_path / "a.csv").write_text('id,sentence,layerbank_escaped\r\n\'-1,\'=own,"[""id""]"\r\n')
    assert read(tmp_path / "a.csv").table.to_dict("records") == [{"id": "-1", "sentence": "'=own"}]
