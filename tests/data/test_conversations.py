"""Conversations in the layouts that datasets have, with tool calls and tools."""

import json

import pandas as pd
import pytest

from layerbank.data import read

ASKED = {"role": "user", "content": "It's 'high' } {tide?"}
ANSWERED = {"role": "assistant", "content": 'Not "yet", array(s).'}


def call(name, **arguments):
    function = {"name": name, "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


CHATS = [
    [ASKED, call("tide", port="Eastwick"), {"role": "tool", "content": "18:00"}, ANSWERED],
    [ASKED, call("wind", day="Monday"), {"role": "tool", "content": "calm"}, ANSWERED],
    [ASKED, ANSWERED],
]
TOOLS = [
    [tool("tide", port={"type": "string"})],
    [tool("wind", day={"type": "string", "default": "now"})],
    [],
]


def messages(dataset):
    assert dataset.conversations and not dataset.bad_rows
    return [json.loads(cell) for cell in dataset.table["sentence_messages"]]


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "frame", "exported", "python", "numpy"])
def test_calls_and_tools_are_the_same_however_they_were_saved(tmp_path, kind):
    frame = pd.DataFrame({"Messages": CHATS, "TOOLS": TOOLS})
    frame.to_parquet(tmp_path / "a.parquet")
    padded = pd.read_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    padded.to_json(tmp_path / "exported.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "python.csv", index=False)
    padded.to_csv(tmp_path / "numpy.csv", index=False)
    files = {"jsonl": "a.jsonl", "parquet": "a.parquet", "exported": "exported.jsonl"}
    dataset = read(padded if kind == "frame" else tmp_path / files.get(kind, f"{kind}.csv"))
    assert messages(dataset) == CHATS
    compact = [json.dumps(tools, separators=(",", ":")) for tools in TOOLS[:2]]
    assert dataset.table["tools"].tolist() == [*compact, ""]


def test_a_null_that_the_user_wrote_stays():
    chat = [ASKED, call("tide", port=None), ANSWERED]
    tools = [tool("tide", port={"type": "string", "default": None})]
    dataset = read([{"messages": chat, "tools": json.dumps(tools, indent=2)}])
    assert messages(dataset) == [chat]
    assert json.loads(dataset.table["tools"][0]) == tools


def test_tools_that_are_no_schemas_make_a_bad_row_only_beside_conversations():
    (bad,) = read([{"messages": CHATS[2], "tools": "hammer"}]).bad_rows
    assert "in `tools`, there is no list of JSON schemas" in bad.reason
    assert not read([{"sentence": "A.", "tools": "hammer"}]).bad_rows


@pytest.mark.parametrize("header", ["conversations", "Conversation"])
def test_sharegpt_speakers_are_roles(header):
    turns = [("system", "Be brief."), ("Human", "Rain?"), ("gpt", "No.")]
    dataset = read([{header: [{"from": speaker, "value": text} for speaker, text in turns]}])
    assert [message["role"] for message in messages(dataset)[0]] == ["system", "user", "assistant"]
    assert dataset.table["sentence"][0] == "No."


def test_parts_are_joined_as_templates_join_them():
    parts = [{"type": "text", "text": "Not "}, {"type": "text", "text": "yet."}]
    dataset = read([{"messages": [ASKED, {"role": "assistant", "content": parts}]}])
    assert messages(dataset)[0][-1] == {"role": "assistant", "content": "Not yet."}


def test_a_printed_cell_is_never_run(tmp_path):
    cell = f"[{{'role': 'user', 'content': open({str(tmp_path / 'ran')!r}, 'w').name}}]"
    (bad,) = read([{"messages": cell}]).bad_rows
    assert "no list of messages" in bad.reason and not (tmp_path / "ran").exists()


def test_replies_to_different_prompts_are_no_pair():
    other = {"role": "user", "content": "Wind?"}
    rows = [
        {"chosen": [ASKED, ANSWERED], "rejected": [prompt, ANSWERED]} for prompt in (ASKED, other)
    ]
    (bad,) = read(rows, columns={"sentence": "chosen", "foil": "rejected"}).bad_rows
    assert bad.row == 1 and "different earlier turns" in bad.reason


def test_spaces_around_a_printed_list_do_not_make_it_text():
    assert messages(read([{"messages": f" {CHATS[2]} "}])) == [CHATS[2]]


def test_absurdly_deep_tools_are_a_bad_row():
    tools = '[{"a": null, "b": ' + "[" * 600 + "]" * 600 + "}]"
    (bad,) = read([{"messages": CHATS[2], "tools": tools}]).bad_rows
    assert "nested more than 100 deep" in bad.reason
