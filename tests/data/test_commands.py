import json

from click.testing import CliRunner

from layerbank.cli import main
from layerbank.data import read


def run(*arguments):
    return CliRunner().invoke(main, ["data", *map(str, arguments)], catch_exceptions=False)


def test_list_names_every_set_and_format_and_says_who_wrote_ours():
    lines = {
        line.split()[0]: line for line in run("list").stdout.splitlines() if line.startswith(" ")
    }
    assert {"pie", "epie", "magpie", "vnc", "openmwe", "semeval", "csv", "excel"} <= set(lines)
    assert "model-written" in lines["idioms"] and "model-written" in lines["verb-nouns"]


def test_check_shows_what_was_understood(pairs_csv):
    result = run("check", pairs_csv)
    assert result.exit_code == 0
    assert "6 of 6 in sentence, 6 of 6 in literal_1" in result.stdout
    assert "Bad rows: 0" in result.stdout


def test_check_understands_a_column_named_with_text(tmp_path):
    (tmp_path / "a.csv").write_text("sentence,gloss,topic\nA.,B.,C\n")
    assert (
        "understood: id, sentence, gloss\n"
        in run("check", tmp_path / "a.csv", "--text", "gloss").stdout
    )


def test_check_lists_all_bad_rows_and_fails(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("Text,target,label\nIce on \x1b[2J ice.,ice,I\nNo match.,bucket,L\n,roof,L\n")
    result = run("check", path, "--column", "sentence=Text")
    assert result.exit_code == 1
    for expected in (
        "literal 2, idiomatic 1",
        "[Ice] on",
        "first was taken",
        "id 2: in",
        "id 3: `sentence`",
    ):
        assert expected in result.stdout
    assert "\x1b" not in result.stdout
    assert "2 bad rows" in result.stderr


def test_check_with_a_model_finds_what_is_too_long(tmp_path, tiny_bert):
    path = tmp_path / "a.txt"
    path.write_text("Short enough.\n" + "very " * 5000)
    result = run("check", path, "-m", tiny_bert)
    assert result.exit_code == 1
    assert "in 1 usable text" in result.stdout and "limit 512" in result.stdout
    assert "Bad rows: 1\n  id 2: " in result.stdout


def test_controls_reads_one_file_the_same_way_as_data_and_as_corpus(tmp_path):
    texts = ["A joke broke the ice.", "We put ice in drinks.", "Thick ice covered every lake."]
    rows = [
        {"Text": text, "idiom": idiom}
        for text, idiom in zip(texts, ["break the ice", "", ""], strict=True)
    ]
    path, out = tmp_path / "a.jsonl", tmp_path / "b.csv"
    path.write_text("\n".join(map(json.dumps, rows)))
    result = run("controls", path, path, "-o", out, "--column", "sentence=Text", "--where", "id=1")
    assert result.exit_code == 0
    assert "1 of the 1 row" in result.stderr
    (row,) = read(out).table.itertuples()
    assert {row.literal_1, row.literal_2} == set(texts[1:])


def test_controls_takes_a_header_and_refuses_labels_that_may_mean_literal(tmp_path):
    path, out = tmp_path / "a.tsv", tmp_path / "b.csv"
    path.write_text(
        "A joke broke the ice.\tice\t1\nWe put ice in drinks.\tice\t0\n"
        "Thick ice hid it all.\tice\t0\n"
    )
    options = ("--header", "sentence,target,label")
    assert "3 of 3 in sentence" in run("check", path, *options).stdout
    assert "--idiomatic VALUE" in run("controls", path, path, "-o", out, *options).stderr
    assert not out.exists()
    run("controls", path, path, "-o", out, *options, "--idiomatic", 1)
    assert read(out).table["label"].tolist() == ["idiomatic", "literal", "literal"]
