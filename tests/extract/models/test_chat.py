"""Tools, messages without content, and the places where a chat template may be kept."""

import json
from pathlib import Path

import numpy as np
import pytest

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from tests import tiny

TEMPLATE = (
    "{% for t in tools or [] %}{{ t | tojson }}\n{% endfor %}"
    "{% for m in messages if m.role != 'critic' %}{{ m.role + ':\n' + m.content }}"
    "{% for c in m.tool_calls or [] %}{{ c.function.name }}{% endfor %}\n{% endfor %}"
)
TALK = [{"role": "user", "content": "is it cold"}, {"role": "assistant", "content": "it is"}]
CALL = {"type": "function", "function": {"name": "ice", "arguments": {}}}


def tool(name):
    return [{"type": "function", "function": {"name": name}}]


def assert_scored(view, row, model, messages, **options):
    ids = tiny.plain(model)[0].apply_chat_template(messages, **options)["input_ids"]
    own = np.arange(len(ids))[-len(view.tokens(row)) :][~view.special(row)]
    expected = tiny.plain_bits(tiny.plain_head(model), ids)[own - 1, np.array(ids)[own]]
    np.testing.assert_allclose(view.surprisal(row)[~view.special(row)], expected, atol=1e-4)


@pytest.fixture
def model(tmp_path, tiny_gpt2):
    return Path(tiny.with_template(tiny_gpt2, tmp_path / "model", TEMPLATE))


def test_tools_reach_the_template_and_tell_rows_apart(tmp_path, model):
    offered = [tool("ice"), tool("water"), None]
    rows = [{"messages": TALK, "tools": tools} for tools in offered]
    assert extract(rows, tmp_path / "store", model, surprisal=True)["texts"].item() == 3
    for row, tools in enumerate(offered):
        assert_scored(layerbank.open(tmp_path / "store").view(), row, model, TALK, tools=tools)
    without = extract([{"messages": TALK}], tmp_path / "store", model, name="without")
    again = extract(f"{tmp_path / 'store'}#data", tmp_path / "store", model)
    assert without["texts"].item() == again["texts"].item() == 0


def test_a_template_of_its_own_for_tools_is_used_and_hashed(tmp_path, model):
    (model / "additional_chat_templates").mkdir()
    for opening in ("one", "two"):
        (model / "additional_chat_templates/tool_use.jinja").write_text(opening + TEMPLATE)
        rows = [{"messages": TALK, "tools": tool("ice")}]
        label = extract(rows, tmp_path / "store", model, surprisal=True)["model"].item()
        view = layerbank.open(tmp_path / "store").view(label)
        assert_scored(view, 0, model, TALK, tools=tool("ice"))


def test_a_message_needs_no_content_but_must_not_vanish(tmp_path, model):
    calling = {"role": "assistant", "tool_calls": [CALL]}
    talks = [[TALK[0], calling, *TALK], [{"role": "critic", "content": "no"}, *TALK]]
    rows = [{"messages": talk} for talk in talks]
    extract(rows, tmp_path / "store", model, surprisal=True, on_bad_row="skip")
    view = layerbank.open(tmp_path / "store").view()
    assert_scored(view, 0, model, [TALK[0], calling | {"content": ""}, *TALK])
    assert "'critic', which the chat template drops" in view.skipped[1]


def test_the_label_of_an_edited_template_names_its_successor(tmp_path, model, caplog):
    extract(["a cat"], tmp_path / "store", model, chat=True)
    (model / "chat_template.jinja").write_text("hot " + TEMPLATE)
    label = extract(["a cat"], tmp_path / "store", model, chat=True)["model"].item()
    bank = layerbank.open(tmp_path / "store")
    assert len(bank.view(label).tokens(0)) > len(bank.view("model+chat").tokens(0))
    assert label in caplog.text
    with pytest.raises(LayerbankError, match="more than one model"):
        bank.view("model")


def test_a_template_in_the_processors_file_is_read(tmp_path, model):
    (model / "chat_template.jinja").unlink()
    (model / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    extract([{"messages": TALK}], tmp_path / "store", model, surprisal=True)
    assert_scored(layerbank.open(tmp_path / "store").view(), 0, model, TALK, chat_template=TEMPLATE)


@pytest.mark.parametrize(
    "date",
    [
        "{% set f = '%Y' %}{{ strftime_now(f) }}",
        "{% if messages | length > 1 %}{{ strftime_now(format='%Y') }}{% endif %}",
    ],
)
def test_a_template_that_would_still_print_today_is_refused(tmp_path, model, date):
    (model / "chat_template.jinja").write_text(date + TEMPLATE)
    with pytest.raises(LayerbankError, match="prints today's date"):
        extract([{"messages": TALK}], tmp_path / "store", model)
