"""The start token, --chat and --special-tokens, against the ids that plain transformers gives."""

import logging

import numpy as np
import pytest
import torch
import transformers

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from tests import stores, tiny

TEMPLATE = (
    "<|endoftext|>{{ strftime_now('%Y') if strftime_now is defined }}"
    "{% for m in messages %}{{ m.role }}: {{ m.content | trim }}"
    "<|endoftext|>{% endfor %}{% if add_generation_prompt %}you:{% endif %}"
)
FIRST = [{"sentence": "cat on the roof", "target": "cat"}, {"sentence": "the cat", "target": "cat"}]


def with_template(model, folder, template=TEMPLATE):
    return tiny.with_template(model, folder, template)


def assert_ran(view, row, model, ids):
    tokenizer, plain = tiny.plain(model)
    assert view.tokens(row) == tokenizer.convert_ids_to_tokens(ids)
    hidden = tiny.plain_call(tokenizer, plain, ids=ids)[0]
    assert stores.error(view.hidden(row), hidden) < 1e-3
    return hidden


def test_the_start_token_is_the_default_and_no_bos_is_another_model(tmp_path, tiny_gpt2, caplog):
    extract(FIRST, tmp_path, tiny_gpt2)
    view = layerbank.open(tmp_path).view("tiny-gpt2")
    assert not caplog.text
    ids = tiny.plain(tiny_gpt2)[0](FIRST[0]["sentence"])["input_ids"]
    hidden = assert_ran(view, 0, tiny_gpt2, [0, *ids])
    assert view.special(0).tolist()[:2] == [True, False]
    target = hidden[2, view.target_tokens(0)[0]].mean(0)
    assert stores.error(view.targets(2)[0], target[None]) < 1e-3

    extract(FIRST, tmp_path, tiny_gpt2, bos=False)
    assert "first position in 1 row" in caplog.text
    bank = layerbank.open(tmp_path)
    assert_ran(bank.view("tiny-gpt2+no-bos"), 0, tiny_gpt2, ids)
    conventions = {view.model: view.info.convention for view in bank.views()}
    assert conventions == {"tiny-gpt2": "start token", "tiny-gpt2+no-bos": "no start token"}
    for name in ("tiny-gpt2", "tiny-gpt2+bos", tiny_gpt2):
        assert bank.view(name).info == view.info


def test_a_tokenizers_own_start_token_is_not_doubled_and_no_bos_removes_it(tmp_path):
    model = tiny.build("gemma", tmp_path / "model", head=True)
    ids = tiny.plain(model)[0]("a cat")["input_ids"]
    assert ids[0] == 2
    for bos, label, expected in [(True, "model", ids), (False, "model+no-bos", ids[1:])]:
        extract(["a cat"], tmp_path / "store", model, bos=bos, surprisal=True)
        view = layerbank.open(tmp_path / "store").view(label)
        assert_ran(view, 0, model, expected)
        bits = tiny.plain_bits(tiny.plain_head(model), expected)[
            range(len(expected) - 1), expected[1:]
        ]
        np.testing.assert_allclose(view.surprisal(0), [np.nan, *bits], atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "t5", "xlnet", "gpt1"])
def test_an_encoder_or_a_model_without_a_start_token_is_the_same_either_way(tmp_path, family):
    model = tiny.build(family, tmp_path / "model")
    runs = [extract(["a cat"], tmp_path / "store", model, bos=bos) for bos in (True, False)]
    assert [(run["model"].item(), run["texts"].item()) for run in runs] == [
        ("model", 1),
        ("model", 0),
    ]
    ids = tiny.plain(model)[0]("a cat")["input_ids"]
    assert_ran(layerbank.open(tmp_path / "store").view(), 0, model, ids)


def test_the_start_token_counts_towards_the_limit(tmp_path, tiny_gpt2):
    with pytest.raises(LayerbankError, match="513 tokens, and the limit is 512"):
        extract(["a" + " a" * 511], tmp_path, tiny_gpt2)


def test_a_causal_model_gets_no_token_types(tmp_path):
    model = tiny.gpt2_with_wordpiece(tmp_path / "model")
    extract(["a cat"], tmp_path / "store", model)
    given = tiny.plain(model)[0]("a cat")
    assert "token_type_ids" in given
    assert_ran(layerbank.open(tmp_path / "store").view(), 0, model, given["input_ids"])


def test_nothing_is_put_before_a_chat_template(tmp_path, tiny_gpt2):
    template = TEMPLATE.removeprefix("<|endoftext|>")
    model = with_template(tiny_gpt2, tmp_path / "model", template)
    extract(["a cat"], tmp_path / "store", model, chat=True, bos=True, surprisal=True)
    view = layerbank.open(tmp_path / "store").view("model+chat")
    ids = tiny.plain(model)[0]("2025user: a cat<|endoftext|>you:")["input_ids"]
    assert_ran(view, 0, model, ids)
    own = np.flatnonzero(~view.special(0))
    bits = tiny.plain_bits(tiny.plain_head(model), ids)[own - 1, np.array(ids)[own]]
    np.testing.assert_allclose(view.surprisal(0)[own], bits, atol=1e-4)
    assert view.info.convention == "chat template"


@pytest.mark.parametrize("family", ["bert", "roberta", "xlmr"])
def test_special_tokens_are_read_whole_and_none_is_doubled(request, tmp_path, caplog, family):
    model = request.getfixturevalue(f"tiny_{family}")
    tokenizer = tiny.plain(model)[0]
    text = f"the {tokenizer.mask_token} hit"
    rows = [
        {"sentence": text, "spans": "4:10"},
        {"sentence": f"{tokenizer.cls_token}{text}{tokenizer.sep_token}"},
        {"sentence": "a cat"},
    ]
    with caplog.at_level(logging.INFO, "layerbank"):
        extract(rows, tmp_path / "split", model)
        assert "ordinary text in 2 rows" in caplog.text
        caplog.clear()
        extract(rows, tmp_path / "whole", model, special_tokens=True)
        assert "ordinary text" not in caplog.text
    view = layerbank.open(tmp_path / "whole").view(f"tiny-{family}+special-tokens")
    for row in (0, 1):
        assert_ran(view, row, model, tokenizer(text)["input_ids"])
        assert np.flatnonzero(view.special(row)).tolist() == [0, len(view.tokens(row)) - 1]
    assert view.tokens(0)[view.target_tokens(0)[0][-1]] == tokenizer.mask_token


def test_a_typed_start_token_is_not_scored_twice(tmp_path, tiny_gpt2):
    extract(
        ["<|endoftext|>a cat", "a cat"], tmp_path, tiny_gpt2, special_tokens=True, surprisal=True
    )
    view, (expected,) = layerbank.open(tmp_path).view(), tiny.plain_surprisal(tiny_gpt2, ["a cat"])
    np.testing.assert_allclose(view.surprisal(0), expected, atol=1e-4)
    np.testing.assert_allclose(view.surprisal(1), expected, atol=1e-4)


def test_chat_wraps_the_text_and_offsets_point_into_it(tmp_path, tiny_gpt2):
    model, text = with_template(tiny_gpt2, tmp_path / "chatty"), "cat on the röof"
    extract(
        [{"sentence": text, "target": "cat"}], tmp_path / "store", model, chat=True, surprisal=True
    )
    view, tokenizer = layerbank.open(tmp_path / "store").view("chatty+chat"), tiny.plain(model)[0]
    ids = tokenizer(f"<|endoftext|>2025user: {text}<|endoftext|>you:")["input_ids"]
    hidden, own = assert_ran(view, 0, model, ids), np.flatnonzero(~view.special(0))
    assert tokenizer.decode([ids[n] for n in own]) == f" {text}"
    assert "".join(text[slice(*span)] for span in dict.fromkeys(view.token_spans(0))) == text
    assert [view.tokens(0)[n] for n in view.target_tokens(0)[0]] == ["Ġcat"]
    assert stores.error(view.pooled(2, "content"), hidden[2, own].mean(0)[None]) < 1e-3
    with torch.no_grad():
        logits = transformers.GPT2LMHeadModel.from_pretrained(model)(torch.tensor([ids])).logits[0]
    expected = np.full(len(ids), np.nan)
    expected[own] = -logits.softmax(1)[own - 1, np.array(ids)[own]].log2().numpy()
    np.testing.assert_allclose(view.surprisal(0), expected, atol=1e-4)


def test_another_template_is_another_model_only_with_chat(tmp_path, tiny_gpt2):
    one = with_template(tiny_gpt2, tmp_path / "one")
    two = with_template(tiny_gpt2, tmp_path / "two", TEMPLATE.replace("you", "it"))
    runs = [
        extract(["a"], tmp_path / "store", m, chat=chat)
        for chat in (False, True)
        for m in (one, two)
    ]
    assert [run["texts"].item() for run in runs] == [1, 0, 1, 1]


def test_what_chat_cannot_do_is_refused(tmp_path, tiny_gpt2):
    with pytest.raises(LayerbankError, match="no chat template"):
        extract(["a"], tmp_path / "store", tiny_gpt2, chat=True)
    model = with_template(
        tiny_gpt2, tmp_path / "model", TEMPLATE.replace("trim", "replace('cat', 'dog')")
    )
    extract(
        ["a", "a cat", "a <|endoftext|>"], tmp_path / "store", model, chat=True, on_bad_row="skip"
    )
    skipped = layerbank.open(tmp_path / "store").view().skipped
    assert (
        "altered by the chat template" in skipped[1] and "only with --special-tokens" in skipped[2]
    )


def test_data_check_counts_the_tokens_that_the_options_give(tmp_path, tiny_gpt2):
    (tmp_path / "full.txt").write_text("a" + " a" * 511)
    (tmp_path / "typed.txt").write_text("a" + "<|endoftext|>" * 510)
    model = with_template(tiny_gpt2, tmp_path / "model")

    def fits(name, *options):
        result = stores.cli("data", "check", tmp_path / name, "-m", model, *options)
        assert result.exit_code == (
            "the limit is 512" in result.stdout and "bad row" in result.stderr
        )
        return not result.exit_code

    assert fits("full.txt", "--no-bos") and not fits("full.txt") and not fits("full.txt", "--chat")
    assert fits("typed.txt", "--special-tokens") and not fits("typed.txt")


@pytest.mark.hub
def test_smollm2_gets_the_tokens_of_its_own_template(tmp_path):
    name, text = "HuggingFaceTB/SmolLM2-135M-Instruct", "She spilled the beans."
    tokenizer, turn = (
        transformers.AutoTokenizer.from_pretrained(name),
        [{"role": "user", "content": text}],
    )
    ids = tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
    extract([text], tmp_path / "chat", name, chat=True)
    extract([tokenizer.decode(ids)], tmp_path / "typed", name, special_tokens=True, bos=True)
    view = layerbank.open(tmp_path / "chat").view()
    assert_ran(view, 0, name, ids)
    assert "".join(text[slice(*span)] for span in view.token_spans(0)) == text
    assert layerbank.open(tmp_path / "typed").view().tokens(0)[:-1] == view.tokens(0)[:-1]
