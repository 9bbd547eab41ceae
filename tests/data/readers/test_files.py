import csv
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from layerbank.data import read
from layerbank.errors import LayerbankError

HEADER = ["id", "idiom", "target", "sentence", "literal_1", "label"]
ROWS = [
    ["007", "cold feet", "feet", 'Well, he got "cold feet"; at the café.', "My feet ache.", "0"],
    ["NA", "null", "None", "None", "", "1"],
    ["3", "hit the roof", "roof", "Dad hit\nthe roof.", "The roof leaks.", "0"],
]
EXPECTED = {
    "id": ["007", "NA", "3"],
    "idiom": ["cold feet", "null", "hit the roof"],
    "target": ["feet", "None", "roof"],
    "lemmas": ["foot", "none", "roof"],
    "label": ["0", "1", "0"],
    "sentence": [row[3] for row in ROWS],
    "spans": ["19:23", "0:4", "12:16"],
    "literal_1": ["My feet ache.", "", "The roof leaks."],
    "literal_1_spans": ["3:7", "", "4:8"],
}
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


FORMS = {
    "clean.csv": delimited(),
    "tabs.tsv": delimited(delimiter="\t"),
    "tabs named csv.CSV": delimited(delimiter="\t"),
    "semicolons.csv": delimited(delimiter=";"),
    "sep line.csv": "sep=;\n" + delimited(delimiter=";"),
    "all quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "bom.csv": delimited().encode("utf-8-sig"),
    "utf16.csv": delimited().encode("utf-16"),
    "utf16 without bom.csv": delimited().encode("utf-16-be"),
    "unicode text from excel.txt": delimited(delimiter="\t").encode("utf-16"),
    "crlf.csv": delimited().replace("\n", "\r\n"),
    "no last newline.csv": delimited().rstrip(),
    "headers.csv": delimited(
        [[" ID", "Idiom ", "TARGET", "Sentence", "Literal 1", "Label"], *ROWS]
    ),
    "title.csv": '"Pilot, round 2\n\nSentence\n,,,,,\n' + delimited(),
    "fenced.csv": f"```csv\n{delimited()}```\n",
    "legend.csv": "Columns: id, sentence, label\n" + delimited(),
    "empty rows.csv": delimited([HEADER, [], ROWS[0], [""] * 6, ROWS[1], [" "], ROWS[2], []]),
    "empty columns.csv": delimited([["", *row, "", ""] for row in (HEADER, *ROWS)]),
    "joined.csv": delimited([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "padded cells.csv": delimited(
        [HEADER, *([f" {r[0]}", r[1].replace(" ", "\xa0"), *r[2:]] for r in ROWS)]
    ),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "packed.jsonl.gz": gzip.compress("\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig")),
    "array.json": json.dumps(RECORDS, indent=2),
    "columns.parquet": pd.DataFrame(RECORDS, index=[5, 3, 9]).to_parquet(),
    "book.xlsx": workbook(Data=[HEADER, *ROWS]),
    "laid out.xlsx": workbook(
        About=[["Read me"]],
        Data=[["Pilot"], [], [None, *HEADER], *([None, *row[:5], int(row[5])] for row in ROWS)],
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_table_saved_any_ordinary_way_is_the_same_dataset(saved, name):
    dataset = read(saved(name, FORMS[name]))
    assert dataset.table.to_dict("list") == EXPECTED
    assert list(dataset.table) == list(EXPECTED)
    assert dataset.name == name.split(".")[0]
    assert not dataset.bad_rows


@pytest.mark.parametrize(
    "make",
    [lambda: RECORDS, lambda: iter(RECORDS), lambda: pd.DataFrame(RECORDS).set_index("id")],
    ids=["dicts", "iterator", "frame"],
)
def test_python_objects_are_the_same_dataset(make):
    assert read(make()).table.to_dict("list") == EXPECTED


def test_typed_cells_become_text_and_the_frame_is_untouched():
    frame = pd.DataFrame(
        {"sentence": ["a", "b"], "label": [1, None], "score": [0.25, pd.NA], 7: [["x"], None]},
        index=[4, 4],
    )
    before = frame.copy()
    assert read(frame).table.to_dict("list") == {
        "id": ["1", "2"],
        "label": ["1", ""],
        "sentence": ["a", "b"],
        "score": ["0.25", ""],
        "7": ['["x"]', ""],
    }
    pd.testing.assert_frame_equal(frame, before)


def test_a_text_file_is_one_sentence_a_line(saved):
    lines = ['"Same," she said.', "a\u2028b\x85c\x0cd", '"Same," she said.', "  NA"]
    table = read(saved("a.txt", "\r\n\r\n".join(lines))).table
    assert table.to_dict("list") == {"id": ["1", "2", "3", "4"], "sentence": lines}


def test_a_windows_encoding_must_be_named(saved):
    path = saved("a.csv", delimited().encode("cp1252"))
    with pytest.raises(LayerbankError, match=r'a\.csv, line 2.*encoding="cp1252"'):
        read(path)
    assert read(path, encoding="cp1252").table.to_dict("list") == EXPECTED
    for wrong in ("latin-99", "rot13"):
        with pytest.raises(LayerbankError, match="no such encoding"):
            read(path, encoding=wrong)


def test_commas_are_text_in_a_table_of_one_column(saved):
    table = read(saved("a.csv", 'Sentence\nWell, yes; no.\n"Quoted, too."\n')).table
    assert table["sentence"].tolist() == ["Well, yes; no.", "Quoted, too."]


@pytest.mark.parametrize("lines", [['"Go," he said.', "Fine."], ['"It began here.', 'It ended."']])
def test_quote_marks_in_an_unquoted_tsv_are_text(saved, lines):
    table = read(
        saved("a.tsv", "sentence\tlabel\n" + "".join(f"{line}\tI\n" for line in lines))
    ).table
    assert table["sentence"].tolist() == lines


def test_a_space_after_each_comma_is_no_part_of_the_cell(saved):
    table = read(saved("a.csv", 'id, sentence\n1, "Well, yes."\n')).table
    assert table["sentence"].tolist() == ["Well, yes."]


def test_offsets_counted_with_crlf_in_a_cell_stay_right(saved):
    table = read(saved("a.csv", 'sentence,spans\r\n"a\r\nroof",3:7\r\n')).table
    assert table.loc[0, "sentence"][3:7] == "roof"


def test_ragged_rows_lose_no_text(saved):
    dataset = read(
        saved("a.csv", 'sentence,label\n"Two\nlines.",I\nWell, yes.,L\nShort.\nFine.,L,,\n')
    )
    (bad,) = dataset.bad_rows
    assert bad.row == 1 and "line 4 has 3 cells" in bad.reason
    assert dataset.table.loc[1, ["sentence", "label", "extra_cells"]].tolist() == [
        "Well",
        "yes.",
        "L",
    ]
    assert any("fewer cells" in note and "line 5" in note for note in dataset.notes)


def test_repeated_and_missing_headers_lose_no_column(saved):
    table = read(saved("a.csv", "sentence,note,note,\nHi.,a,b,c\n")).table
    assert table.iloc[0].to_dict() == {
        "id": "1",
        "sentence": "Hi.",
        "note": "a",
        "note_3": "b",
        "column_4": "c",
    }


def test_further_sheets_are_mentioned(saved):
    dataset = read(saved("a.xlsx", workbook(One=[HEADER, ROWS[0]], Two=[HEADER, ROWS[1]])))
    assert len(dataset.table) == 1
    assert "'Two'" in dataset.notes[0]


def test_half_a_character_is_a_bad_row_that_can_still_be_stored(saved):
    dataset = read(
        saved("a.jsonl", '{"sentence": "Fine \\ud83c\\udf89"}\n{"sentence": "Cut \\ud83c"}\n')
    )
    assert dataset.table["sentence"].tolist() == ["Fine 🎉", "Cut \ufffd"]
    assert [(bad.row, "U+D83C" in bad.reason) for bad in dataset.bad_rows] == [(1, True)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "sentence,label\n", "no rows"),
        ("a.txt", "\n\n", "no rows"),
        ("a.csv", "text;label\nHi.;I\n", "'text', 'label'.*columns=\"sentence=HEADER\""),
        (
            "a.csv",
            "text,level\nHi,word\nHi there.,sentence\nBye,word\n",
            'columns="sentence=HEADER"',
        ),
        ("a.jsonl", '{"text": "Hi."}', "'text'.*columns=\"sentence=HEADER\""),
        ("a.csv", "sentence,sentence\na,b\n", "two columns named 'sentence'"),
        ("a.csv", "sentence,Sentence\na,b\n", "both 'sentence' and 'Sentence'"),
        ("a.csv", 'sentence,label\nFine.,I\n"Open,L\nLost.,I\n', "line 3: a quote mark"),
        ("a.csv", 'sentence,label\n"Go," he said.,I\n', "line 2: a quote mark"),
        ("a.csv", "sentence" + ",c" * 1000 + "\nHi.\n", "limit is 1,000"),
        ("a.jsonl", '{"sentence": "a"}\n{"sentence": }\n', "line 2"),
        ("a.jsonl", '{"sentence": "a"}\n"b"\n', "line 2.*not an object"),
        ("a.jsonl", '{"sentence": "a", "sentence": "b"}', "'sentence' is there twice"),
        ("a.jsonl", "[" * 100_000, "line 1"),
        ("a.csv.gz", gzip.compress(delimited().encode())[:-20], "damaged gzip"),
        ("a.parquet", "sentence\nHi.", "cannot be read as Parquet"),
        ("a.xlsx", "sentence\nHi.", "cannot be read as a workbook"),
        ("a.csv", FORMS["book.xlsx"], 'format="excel"'),
        ("a.dat", "sentence\nHi.", "format= with one of csv"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(saved, name, content, message):
    with pytest.raises(LayerbankError, match=message) as error:
        read(saved(name, content))
    assert name in str(error.value)


def test_format_overrides_the_name(saved):
    assert read(saved("a.dat", delimited()), format="csv").table.to_dict("list") == EXPECTED
    with pytest.raises(LayerbankError, match="choose from csv"):
        read(saved("a.xml", ""), format="xml")


def test_a_file_past_the_limit_is_refused_also_when_packed(saved, monkeypatch):
    monkeypatch.setattr("layerbank.data.raw.MAX_BYTES", 1000)
    for name, content in (("a.txt", b"a\n" * 600), ("a.txt.gz", gzip.compress(b"a\n" * 600))):
        with pytest.raises(LayerbankError, match="more than the limit"):
            read(saved(name, content))


def test_a_missing_file_or_a_folder_is_explained(tmp_path):
    with pytest.raises(LayerbankError, match=r"no file .*idioms, idiom-foils, verb-nouns"):
        read(tmp_path / "idiom")
    with pytest.raises(LayerbankError, match="is a folder"):
        read(tmp_path)


def test_a_missing_sentence_column_shows_the_real_header_under_a_title(tmp_path):
    path = tmp_path / "study.csv"
    path.write_text("My study\n\nText;Kind\nWell, yes, no, maybe;a\nA cat;b\nA roof;c\n")
    with pytest.raises(LayerbankError, match="header seems to be 'Text', 'Kind'"):
        read(path)


FIXTURES = Path(__file__).parents[2] / "fixtures"
DICE = ['He said "no dice" and left.', "There were no dice in the box."]


@pytest.mark.parametrize(("name", "separator"), [("a.tsv", "\t"), ("a.csv", ","), ("a.txt", " ")])
def test_r_tables_have_row_names_and_backslashes_before_quotes(saved, name, separator):
    dataset = read(saved(name, (FIXTURES / "r-table.tsv").read_text().replace("\t", separator)))
    assert dataset.table["sentence"].tolist() == DICE
    assert dataset.table["label"].tolist() == ["idiomatic", "literal"]
    assert not dataset.bad_rows


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ('"sentence"\n"1"\t"One column."\n', ["One column."]),
        ('"sentence"\t"n"\n"a"\t"C:\\"\tNA\n"b"\t"\\"Go\\"\n\\n"\tNA\n', ["C:\\", '"Go"\n\\n']),
        ("sentence\tlabel\n1\tNo quotes.\tI\n2\tNone.\tL\n", ["No quotes.", "None."]),
        ("id\tsentence\n1\tNo row names.\t\n", ["No row names."]),
        ('"sentence"\t"label"\n"No row names."\t"I"\t\n', ["No row names."]),
    ],
)
def test_row_names_are_told_from_a_separator_at_the_end(saved, text, sentences):
    assert read(saved("a.tsv", text)).table["sentence"].tolist() == sentences


def test_a_bare_na_is_missing_only_where_all_text_is_quoted(saved):
    dataset = read(FIXTURES / "r-missing.csv")
    assert dataset.table["sentence"].tolist()[1:4] == ["", "Hail hit the roof.", "NA"]
    assert dataset.table["label"].tolist()[1:4] == ["literal", "", "literal"]
    assert [bad.id for bad in dataset.bad_rows] == ["2"]
    for header in ("sentence,label", '"sentence","label"'):
        dataset = read(saved("a.csv", f"{header}\nNA,I\nHi.,NA\n"))
        assert dataset.table["sentence"].tolist() == ["NA", "Hi."]
        assert dataset.table["label"][1] == "NA"


def test_a_bare_na_is_no_paraphrase_context_or_idiom(saved):
    table = read(
        saved("a.csv", "sentence,paraphrase,idiom,before\nHi.,NA,NA,NA\n"), context="before"
    ).table
    assert table.loc[0, ["paraphrase", "idiom", "text_context"]].tolist() == ["", "", ""]


def test_columns_in_a_txt_file_are_not_taken_for_sentences(saved):
    path = saved("a.txt", "It rained.\tvery wet\nIt shone.\tdry\n")
    with pytest.raises(LayerbankError, match='header="A,B,C"'):
        read(path)
    assert read(path, format="txt").table["sentence"][1] == "It shone.\tdry"


def test_one_number_in_two_spellings_is_one_class_but_ids_stay_apart():
    path = FIXTURES / "mixed-numbers.csv"
    assert read(path).table["label"].tolist() == ["1", "0", "1", "0"]
    assert read(path, idiomatic="1.0").table["label"].tolist() == ["idiomatic", "literal"] * 2
    assert read(path, where={"label": "0.0"}).table["id"].tolist() == ["2", "4"]
    values = ["007", "7", "7.0", "1.1", "1.10"]
    table = read([{"sentence": value, "id": value, "group": value} for value in values]).table
    assert table["id"].tolist() == table["sentence"].tolist() == values
    assert table["group"].tolist() == ["007", "7", "7", "1.1", "1.10"]


def test_a_file_without_a_header_needs_one_given():
    path = FIXTURES / "no-header.tsv"
    table = read(path, header="sentence,paraphrase").table
    assert table["sentence"].tolist() == ["Well, she hit the roof.", "At last, we broke the ice."]
    assert table["paraphrase"].tolist() == ["Well, she was furious.", "At last, we began to talk."]
    with pytest.raises(LayerbankError, match="header="):
        read(path)


HEADLESS = {
    "commas.csv": delimited(ROWS),
    "semicolons.csv": delimited(ROWS, delimiter=";"),
    "quoted.csv": delimited(ROWS, quoting=csv.QUOTE_ALL),
    "tabs.txt": "\n" + delimited(ROWS, delimiter="\t"),
    "same header.csv": delimited(),
    "book.xlsx": workbook(Empty=[], Data=ROWS),
}


@pytest.mark.parametrize("name", HEADLESS)
def test_a_given_header_makes_the_same_dataset(saved, name):
    assert read(saved(name, HEADLESS[name]), header=HEADER).table.to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "header", "message"),
    [
        ("a.tsv", "Well, yes.\tI\tdev\n", "sentence,label", "names 2 columns.* has 3"),
        ("a.csv", "Hi.,1\nBye.,0\n", "sentence", "names 1 column.* has 2"),
        ("a.csv", "Hi.,1\n", "sentence,label,split", "names 3 columns.* has 2"),
        ("a.csv", "label,Sentence\n1,Hi.\n", "sentence,label", "has a header already"),
        ("a.csv", "", "sentence,label", "no rows"),
        ("a.csv", "Hi.\n", "", "needs the names"),
        ("a.jsonl", '{"text": "Hi."}', "sentence", "columns="),
    ],
)
def test_a_header_that_does_not_fit_is_refused(saved, name, content, header, message):
    with pytest.raises(LayerbankError, match=message):
        read(saved(name, content), header=header)


def test_a_table_away_from_the_corner_of_its_sheet_keeps_its_row_numbers(saved):
    dataset = read(saved("a.xlsx", workbook(Data=[[], [], [None, "sentence"], [None, "Hi.", "x"]])))
    assert dataset.table.iloc[0].to_dict() == {"id": "1", "sentence": "Hi.", "column_3": "x"}
    assert "header is on row 3" in dataset.notes[0]
