"""Conversations, word tables and checkpoints as people have them, through the command line.

The files are model-written. The expected bits are those of a plain transformers call in float32.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank.data import read
from layerbank.data.table import parse_spans
from tests.stores import cli

FILES = Path(__file__).parent / "fixtures/awkward"
GPT2 = "-m distilbert/distilgpt2"
CHAT = "-m ./tiny-chat"
TWO_CHATS = [128.373, 210.606]


@pytest.fixture(autouse=True)
def among_the_files(monkeypatch):
    monkeypatch.chdir(FILES)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


def extract(file, store, options):
    result = cli("extract", file, store, "--surprisal", *options.split())
    assert result.exit_code == 0, result.stderr
    return layerbank.open(store).view()


def bits(view):
    return [np.nansum(view.surprisal(row)) for row in range(len(view))]


def downloads(*case):
    return pytest.param(*case, marks=pytest.mark.hub)


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        downloads(
            "leading-space.jsonl",
            f"{GPT2} --context prompt --column sentence=completion",
            [13.089, 9.121],
        ),
        downloads("no-space.csv", f"{GPT2} --context prefix", [21.064, 31.600]),
        downloads("chinese-words.csv", f"{GPT2} --format words", [163.694, 129.491]),
        downloads("one.txt", "-m ./tuned", [58.742]),
        ("tools-column.jsonl", CHAT, [165.786]),
        ("chat.jsonl", "-m ./tiny-chat-start", [177.989]),
        ("sharegpt.jsonl", CHAT, TWO_CHATS),
        ("sharegpt.jsonl", f"{CHAT} --column sentence=conversations", TWO_CHATS),
        ("parts.jsonl", CHAT, TWO_CHATS),
        ("null-content.jsonl", CHAT, [123.389]),
        ("printed-messages.csv", CHAT, TWO_CHATS),
    ],
)
def test_a_file_gives_the_bits_of_a_plain_call(store, file, options, expected):
    np.testing.assert_allclose(bits(extract(file, store, options)), expected, atol=2e-3)


def test_chinese_words_have_no_spaces_between_them():
    row = read("chinese-words.csv", format="words").table.iloc[0]
    assert row["sentence"] == "那个邀请了邻居的老师很高兴。"
    assert row["word_spans"] == "0:2 2:5 5:7 7:8 8:10 10:11 11:14"


def test_rows_that_differ_only_in_their_tools_get_their_own_values(tmp_path, store):
    row = json.loads(Path("tools-column.jsonl").read_text())
    rows = [row | {"tools": None}, row | {"tools": json.dumps(row["tools"], indent=1)}]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    view = extract(tmp_path / "a.json", store, CHAT)
    np.testing.assert_allclose(bits(view), [177.989, 165.786], atol=2e-3)


def test_a_tool_call_from_parquet_gains_no_arguments_of_other_rows(tmp_path, store):
    line = Path("null-content.jsonl").read_text()
    rows = [json.loads(line), json.loads(line.replace('"port"', '"harbour"'))]
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    assert bits(extract(tmp_path / "a.parquet", store, CHAT))[0] == pytest.approx(123.389, abs=2e-3)


def test_two_conditions_of_an_item_are_two_texts():
    def check(options):
        return cli("data", "check", "item-condition.csv", "--format", "words", *options.split())

    for options in ("--column text=item", "--column text=item --column position=wordn"):
        refusal = check(options)
        assert refusal.exit_code == 1 and "--column text=item,cond" in refusal.stderr
    one = check("--column text=item --column position=wordn --where cond=a").stdout
    assert "2 rows" in one and "id 1: The ferry leaves soon.\n" in one
    both = check("--column text=item,cond --column position=wordn").stdout
    assert "4 rows" in both and "id 1/b: The ferries leaves soon.\n" in both


def test_full_weights_beside_an_adapter_are_refused(store):
    refusal = cli("extract", "one.txt", store, "-m", "./tuned-with-base", "--surprisal")
    assert refusal.exit_code == 1 and "adapter" in refusal.stderr


@pytest.mark.slow
def test_a_full_stop_among_reading_times_is_an_empty_cell(tmp_path):
    text = Path("dot-missing.tsv").read_text()
    files = {"dots": text, "empty": text.replace("\t.\n", "\t\n")}
    files["commas"] = text.replace("\t216\n", "\t216,00\n").replace("\t227\n", "\t227,0\n")
    columns = "--column word=IA_LABEL --column text=TRIAL_INDEX --column position=IA_ID"
    tables = []
    for name, content in files.items():
        (tmp_path / f"{name}.tsv").write_text(content)
        store = tmp_path / f"{name}.zarr"
        extract(tmp_path / f"{name}.tsv", store, f"{CHAT} --format words {columns}")
        score = ("--score", "IA_FIRST_FIXATION_DURATION", "--spillover", 1)
        result = cli("analyze", "reading", store, "-o", tmp_path / name, *score)
        assert result.exit_code == 0, result.stderr
        tables.append(pd.read_csv(tmp_path / name / "reading.csv"))
    for table in tables:
        assert table["n"][0] == 37
        assert table["gain"][0] == pytest.approx(-0.1088, abs=1e-4)


def test_ranges_with_hyphens_are_spans():
    columns = ("--column", "spans=ranges1", "--column", "sentence_2_spans=ranges2")
    assert cli("data", "check", "hyphen-ranges.json", *columns).exit_code == 0
    dataset = read("hyphen-ranges.json", columns=columns[1::2])
    targets = [
        row[text.name][start:end]
        for row in dataset.table.to_dict("records")
        for text in dataset.schema.texts
        for start, end in parse_spans(row[text.spans])
    ]
    assert targets == ["moored", "tied", "up", "mast", "mast"]
