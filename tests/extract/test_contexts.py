"""Contexts, pairs, conversations, windows and shared prefixes, against plain calls."""

from itertools import pairwise

import numpy as np
import pytest
import torch

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import _budget, _forward, extract
from layerbank.extract.models.model import Model
from layerbank.store import arrays
from tests import stores, tiny

ROWS = [
    {"before": "it was very cold", "sentence": "the cat hit the roof", "target": "roof"},
    {"before": "he blew", "sentence": "the cat hit the roof", "target": "cat"},
    {"before": "", "sentence": "a cat", "target": "cat"},
]
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "<|endoftext|>{{ m.role }}\n{{ m.content | trim }}\nend{% endfor %}"
    "{% if add_generation_prompt %}:you{% endif %}"
)


def assert_kept(view, row, plain, ids, kept):
    """The row holds what a plain call on `ids` gives at the positions `kept`."""
    hidden, maps = tiny.plain_call(*plain, ids=ids)
    assert view.tokens(row) == plain[0].convert_ids_to_tokens([ids[n] for n in kept])
    assert stores.error(view.hidden(row), hidden[:, kept]) < 1e-4
    assert stores.error(view.attention(row), maps[:, :, kept][..., kept]) < 1e-4
    pooled = [arrays.vectors(view, 2, pooling)[row] for pooling in ("mean", "first", "last")]
    np.testing.assert_allclose(
        pooled, [hidden[2, kept].mean(0), hidden[2, kept[0]], hidden[2, -1]], atol=1e-4
    )
    return hidden


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_the_model_sees_the_context_and_the_store_keeps_the_text(request, tmp_path, family):
    model, causal = request.getfixturevalue(f"tiny_{family}"), family == "gpt2"
    options = {
        "masked": not causal,
        "pad_states": not causal,
        "surprisal": True,
        "dtype": "float32",
    }
    extract(ROWS, tmp_path, model, context="before", **options)
    view, plain = layerbank.open(tmp_path).view(), tiny.plain(model)
    for number, row in enumerate(ROWS):
        whole, tokenizer = f"{row['before']} {row['sentence']}".lstrip(), plain[0]
        ids = tiny.encoded(*plain, whole)["input_ids"]
        count = len(tokenizer(row["before"], add_special_tokens=False)["input_ids"])
        kept = [0, *range(1 + count, len(ids))]
        hidden = assert_kept(view, number, plain, ids, kept)
        (target,) = [kept[n] for n in view.target_tokens(number)[0]]
        assert tokenizer.decode(ids[target]).strip() == row["target"]
        np.testing.assert_allclose(view.targets(2)[number, 0], hidden[2, target], atol=1e-4)
        np.testing.assert_allclose(
            view.surprisal(number), tiny.plain_surprisal(model, [whole])[0][kept], atol=1e-4
        )
        if causal:
            content = hidden[2, kept[1:]].mean(0)
            np.testing.assert_allclose(view.pooled(2, "content")[number], content, atol=1e-4)
            continue
        masked = tiny.plain_call(
            *plain, ids=[*ids[:target], tokenizer.mask_token_id, *ids[target + 1 :]]
        )[0]
        np.testing.assert_allclose(
            view.targets(2, "masked")[number, 0], masked[2, target], atol=1e-4
        )
        length = np.diff(view.offsets).max()
        pads = length - len(kept)
        padded = tiny.plain_call(
            *plain, ids=ids + [tokenizer.pad_token_id] * pads, mask=[1] * len(ids) + [0] * pads
        )
        np.testing.assert_allclose(
            view.padded(2, length)[number, len(kept) :], padded[0][2, len(ids) :], atol=1e-4
        )
    assert (
        extract([row["sentence"] for row in ROWS], tmp_path, model, name="bare")["texts"].item()
        == 1
    )


@pytest.mark.parametrize(
    ("context", "text", "whole"),
    [
        ("he said\n", "a cat", "he said\na cat"),
        ("二人。", "腹を割る", "二人。腹を割る"),
        ("二人", "a", "二人 a"),
        ("it is", " the cat", "it is the cat"),
        ("he said", "\nthe cat", "he said\nthe cat"),
        ("he hit", ", very cold", "he hit, very cold"),
        ("the cat", "'s roof", "the cat's roof"),
        ("the cats", "’ roof", "the cats’ roof"),
        ("he said (", "a cat)", "he said (a cat)"),
        ("it is", ".5 feet", "it is .5 feet"),
        ("he said", "'stop'", "he said 'stop'"),
    ],
)
def test_a_space_joins_context_and_text_only_where_one_belongs(
    tmp_path, tiny_gpt2, context, text, whole
):
    extract(
        [{"before": context, "sentence": text}],
        tmp_path,
        tiny_gpt2,
        context="before",
        dtype="float32",
    )
    view, plain = layerbank.open(tmp_path).view(), tiny.plain(tiny_gpt2)
    ids, before = ([0, *plain[0](each)["input_ids"]] for each in (whole, context))
    assert_kept(view, 0, plain, ids, [0, *range(len(before), len(ids))])


def test_values_from_a_wrong_join_stay_readable_and_are_never_served_as_new(
    tmp_path, tiny_gpt2, caplog
):
    rows = [{"before": "it is", "sentence": text} for text in (" cat", "roof")]
    with pytest.MonkeyPatch.context() as release_1:
        release_1.setattr("layerbank.store.format._datasets.clings", lambda *_: False)
        release_1.setattr(
            "layerbank.extract.models.tokenizer.joint", lambda before, _: " " * bool(before)
        )
        extract(rows, tmp_path, tiny_gpt2, context="before")
    stores.rewrite(next(tmp_path.glob("models/*")), lambda record: record.pop("legacy"))
    assert layerbank.open(tmp_path).view().tokens(0)[1:] == ["Ġ", "Ġcat"]
    assert "where none belongs" in caplog.text
    caplog.clear()
    assert extract(f"{tmp_path}#data", tmp_path, tiny_gpt2)["texts"].item() == 1
    assert layerbank.open(tmp_path).view().tokens(0)[1:] == ["Ġcat"] and not caplog.text


def test_a_pair_has_two_segments_and_both_are_stored(tmp_path, tiny_bert):
    extract(ROWS, tmp_path, tiny_bert, context="before", pair=True, dtype="float32")
    view, (tokenizer, model) = (
        layerbank.open(tmp_path).view("tiny-bert+pair"),
        tiny.plain(tiny_bert),
    )
    for number, row in enumerate(ROWS):
        inputs = tokenizer(*filter(None, (row["before"], row["sentence"])), return_tensors="pt")
        with torch.no_grad():
            output = model(**inputs, output_attentions=True)
        assert stores.error(view.hidden(number, [3]), output.last_hidden_state.numpy()) < 1e-4
        assert stores.error(view.attention(number), torch.cat(output.attentions).numpy()) < 1e-4
        plain = [
            token
            for token, special in zip(view.tokens(number), view.special(number), strict=True)
            if not special
        ]
        assert plain == row["sentence"].split()
        assert [view.tokens(number)[n] for n in view.target_tokens(number)[0]] == [row["target"]]


def turns(*contents, roles=("user", "assistant")):
    return [
        {"role": roles[n % len(roles)], "content": content} for n, content in enumerate(contents)
    ]


def test_a_conversation_stores_its_last_message_and_what_follows_it(tmp_path, tiny_gpt2):
    model = tiny.with_template(tiny_gpt2, tmp_path / "model", TEMPLATE)
    talks = [
        turns("is it cold", "end"),
        turns("is it cold", "it is", "end"),
        turns("a", "b", roles=["tool"]),
    ]
    rows = [{"messages": talk} for talk in talks]
    extract(rows, tmp_path / "store", model, surprisal=True, dtype="float32", on_bad_row="skip")
    view, plain = layerbank.open(tmp_path / "store").view("model+chat"), tiny.plain(model)
    assert "rejected by the chat template: no tools" in view.skipped[2]
    for row, after in enumerate(["\nend", "\nend:you"]):
        ids = plain[0].apply_chat_template(talks[row], add_generation_prompt=bool(row))["input_ids"]
        kept = list(range(len(ids)))[-len(plain[0]("end" + after)["input_ids"]) :]
        hidden, text = assert_kept(view, row, plain, ids, kept), np.array(kept)[~view.special(row)]
        assert plain[0].decode([ids[n] for n in text]) == "end" and text[0] == kept[0]
        np.testing.assert_allclose(
            view.pooled(2, "content")[row], hidden[2, text].mean(0), atol=1e-4
        )
        expected = tiny.plain_bits(tiny.plain_head(model), ids)[text - 1, np.array(ids)[text]]
        np.testing.assert_allclose(view.surprisal(row)[: len(text)], expected, atol=1e-4)

    rows = [{"question": "is it cold", "sentence": "end"}, {"question": "", "sentence": "end"}]
    extract(rows, tmp_path / "reply", model, context="question", chat=True, on_bad_row="skip")
    reply = layerbank.open(tmp_path / "reply").view()
    assert (
        stores.error(reply.hidden(0), view.hidden(0)) < 1e-3
        and "context is empty" in reply.skipped[1]
    )


@pytest.mark.parametrize(
    ("family", "window"), [("gpt2", 8), ("gpt2", 9), ("bert", 9), ("roberta", 10)]
)
def test_each_token_of_a_long_text_comes_from_its_window(request, tmp_path, family, window):
    model, causal, words = (
        request.getfixturevalue(f"tiny_{family}"),
        family == "gpt2",
        tiny.WORDS[:23],
    )
    rows = [
        {"sentence": " ".join(words), "target": "with"},
        {"sentence": "the cat", "target": "cat"},
    ]
    extract(rows, tmp_path, model, window=window, surprisal=True, dtype="float32")
    view, plain, head = layerbank.open(tmp_path).view(), tiny.plain(model), tiny.plain_head(model)
    ids = tiny.encoded(*plain, rows[0]["sentence"])["input_ids"]
    end = len(ids) if causal else len(ids) - 1
    opening, body, closing = ids[:1], ids[1:end], ids[end:]
    assert len(body) == len(words) and not view.has("attention")

    room, starts, states, bits = window - (1 if causal else 2), [0], [], []
    while starts[-1] + room < len(body):
        starts.append(starts[-1] + room // 2)
    for n, token in enumerate(body):
        holding = [start for start in starts if start <= n < start + room]
        start = (
            holding[0]
            if causal
            else max(holding, key=lambda s: min(n - s, min(s + room, len(body)) - 1 - n))
        )
        shown, place = [*opening, *body[start : start + room], *closing], 1 + n - start
        states.append(tiny.plain_call(*plain, ids=shown)[0][:, place])
        if not causal:
            shown[place] = plain[0].mask_token_id
        bits.append(tiny.plain_bits(head, shown)[place - causal, token])
    first, last = (
        tiny.plain_call(*plain, ids=[*opening, *body[start : start + room], *closing])[0]
        for start in (0, starts[-1])
    )
    states, bits = [first[:, 0], *states], [np.nan, *bits]
    if closing:
        states, bits = [*states, last[:, -1]], [*bits, np.nan]
    expected = np.stack(states, 1)
    assert stores.error(view.hidden(0), expected) < 1e-4
    np.testing.assert_allclose(view.surprisal(0), bits, atol=1e-4)
    np.testing.assert_allclose(view.pooled(2, "mean")[0], expected[2].mean(0), atol=1e-4)
    np.testing.assert_allclose(
        view.targets(2)[0, 0], expected[2, 1 + words.index("with")], atol=1e-4
    )
    assert stores.error(view.hidden(1), tiny.plain_call(*plain, "the cat")[0]) < 1e-4


def test_a_text_past_the_limit_is_told_of_windows_and_runs_with_them(tmp_path, tiny_gpt2):
    rows = [{"before": "he said " * 300, "sentence": "a cat " * 400 + "hit"}]
    with pytest.raises(LayerbankError, match="window=512"):
        extract(rows, tmp_path, tiny_gpt2, context="before")
    extract(rows, tmp_path, tiny_gpt2, context="before", window=512, surprisal=True)
    values = layerbank.open(tmp_path).view("tiny-gpt2+window512").surprisal(0)
    assert len(values) == 802 and np.isfinite(values[1:]).all()


@pytest.mark.parametrize(
    ("family", "shares"),
    [
        ("gpt2", True),
        ("llama4_text", True),
        ("opt", True),
        ("mistral", None),
        ("mpt", False),
        ("lfm2", False),
    ],
)
def test_a_shared_prefix_runs_once_unless_the_model_cannot_follow(
    tmp_path, monkeypatch, family, shares
):
    model, compute, fed = (
        tiny.build(family, tmp_path / "model", head=True),
        _forward.Forward._compute,
        [],
    )

    def watched(forward, batch):
        fed.extend(feed.inputs["input_ids"].size for feed in batch.feeds)
        return compute(forward, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", watched)
    opening = "the cat " * (
        2 if family == "mistral" else 20
    )  # whose window of 8 some of the texts exceed
    texts = [
        opening + ending
        for ending in ("hit", "hit the", "hit the roof", "hit a cold plug", *tiny.WORDS[:8])
    ]
    done = extract(texts, tmp_path / "store", model, dtype="float32", surprisal=True)
    if shares is not None:
        assert (sum(fed) < done["tokens"].item()) == shares
    view, plain, head = (
        layerbank.open(tmp_path / "store").view(),
        tiny.plain(model),
        tiny.plain_head(model),
    )
    for row, text in enumerate(texts):
        hidden, maps = tiny.plain_call(*plain, text)
        assert (
            stores.error(view.hidden(row), hidden) < 1e-4
            and stores.error(view.attention(row), maps) < 1e-4
        )
        ids = tiny.encoded(*plain, text)["input_ids"]
        expected = tiny.plain_bits(head, ids)[np.arange(len(ids) - 1), ids[1:]]
        scored = view.surprisal(row)[~view.special(row)]
        np.testing.assert_allclose(scored, expected[: len(scored)], atol=1e-4)


@pytest.mark.parametrize(("family", "shares"), [("gpt2", True), ("mpt", False), ("lfm2", False)])
def test_half_precision_does_not_blunt_the_proof_of_sharing(tmp_path, monkeypatch, family, shares):
    can_share, answers = Model.can_share, []
    monkeypatch.setattr(
        Model, "can_share", lambda *a, **k: answers.append(can_share(*a, **k)) or answers[-1]
    )
    model = tiny.build(family, tmp_path / "model")
    extract(["the cat hit", "the cat is"], tmp_path / "store", model, precision="bfloat16")
    assert answers == [shares]


def test_shared_prefixes_keep_to_the_budget_for_attention(tmp_path, tiny_gpt2, monkeypatch):
    compute, cells = _forward.Forward._compute, []

    def watched(forward, batch):
        cells.append((batch.stored.lengths**2).sum())
        return compute(forward, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", watched)
    # A cell has 3 layers of 4 heads, in float32.
    monkeypatch.setattr(_budget, "_FEATURE_BYTES", 25_000 * 3 * 4 * 4)
    texts = ["the cat " * 50 + word for word in tiny.WORDS[:9]]
    extract(texts, tmp_path, tiny_gpt2, dtype="float32")
    assert 102**2 < max(cells) <= 25_000
    assert tiny.worst_error(tmp_path, tiny.plain(tiny_gpt2), texts) < 1e-4


def test_doge_shares_no_prefix_past_the_keys_that_it_keeps(tmp_path):
    model = tiny.build("doge", tmp_path / "model")
    texts = [f"the cat is on the {one} {other}" for one, other in pairwise(tiny.WORDS[:12])]
    extract(texts, tmp_path / "store", model, dtype="float32")
    assert tiny.worst_error(tmp_path / "store", tiny.plain(model), texts) < 1e-4
