"""Several files as one dataset."""

import pytest
from click.testing import CliRunner

from layerbank.cli import main
from layerbank.data import read
from layerbank.data.schema import word_columns
from layerbank.errors import LayerbankError


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    return [folder / name for name in files]


def test_files_are_joined_in_order_with_file_and_split(tmp_path):
    files = {
        "uk-train.csv": "Sentence,label\nA.,1\nB.,0\n",
        "uk-validation.jsonl": '{"sentence": "C.", "label": "1.0"}',
        "uk-test.csv": "sentence,split\nD.,own\n",
        "uk-latest.txt": "E.",
    }
    dataset = read(saved(tmp_path, files))
    assert dataset.name == "uk"
    assert dataset.table.to_dict("list") == {
        "id": ["1", "2", "3", "4", "5"],
        "label": ["1", "0", "1", "", ""],
        "sentence": ["A.", "B.", "C.", "D.", "E."],
        "split": ["train", "train", "dev", "own", ""],
        "file": ["uk-train.csv", *files],
    }
    assert (
        "There is no column 'split' in 'uk-latest.txt', so those cells are empty." in dataset.notes
    )


def test_a_files_own_file_column_overwrites_no_other(tmp_path):
    paths = saved(
        tmp_path, {"a.csv": "sentence,file,file_original\nA.,x,y\n", "b.csv": "sentence\nB.\n"}
    )
    row = read(paths).table.iloc[0]
    assert row[["file", "file_original", "file_original_original"]].tolist() == ["a.csv", "y", "x"]


def test_folders_tell_equal_names_apart(tmp_path):
    paths = saved(tmp_path, {"train/0.conll": "a X\nb Y\n", "test/0.conll": "c X\nd Z\n"})
    dataset = read(paths, where={"split": "test"})
    assert dataset.table[["id", "file"]].to_numpy().tolist() == [["2", "test/0.conll"]]
    assert dataset.has_words and word_columns(dataset.table) == ["tag"]


def test_check_takes_several_files_and_names_the_file_of_a_bad_row(tmp_path):
    paths = saved(tmp_path, {"train.csv": "sentence,a\nA.,1\n", "test.csv": "sentence,a\nB.,1,2\n"})
    result = CliRunner().invoke(main, ["data", "check", *map(str, paths)])
    assert result.exit_code == 1 and f"Dataset {tmp_path.name}: 2 rows" in result.stdout
    assert "id 2: line 2 has 3 cells" in result.stdout and "(test.csv)" in result.stdout


def test_mistakes_in_a_list_of_files_are_named(tmp_path, monkeypatch):
    a, b, empty = saved(tmp_path, {"a.txt": "A.\nB.", "b.txt": "C.", "c.txt": ""})
    with pytest.raises(LayerbankError, match="give each as a Path"):
        read([str(a), str(b)])
    assert "file" not in read([a]).table
    for paths, message in (
        ([a, a], "given twice"),
        ([a, str(b)], "as a Path"),
        ([a, empty], "c.txt has no rows"),
    ):
        with pytest.raises(LayerbankError, match=message):
            read(paths)
    monkeypatch.setattr("layerbank.data.raw.MAX_ROWS", 2)
    with pytest.raises(LayerbankError, match="2 files has 3 rows"):
        read([a, b])


def test_headers_that_differ_in_case_between_files_are_one_column(tmp_path):
    paths = saved(tmp_path, {"a.csv": "sentence,RT\nA.,1", "b.csv": "Sentence,rt\nB.,2"})
    assert read(paths).table["RT"].tolist() == ["1", "2"]
