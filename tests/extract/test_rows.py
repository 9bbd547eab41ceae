"""Awkward text, for each kind of tokenizer."""

import json
import random
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import transformers

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from layerbank.extract.models import weights
from layerbank.extract.models._align import align
from tests import stores, tiny

CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "data/targets/rows.jsonl").read_text().splitlines()
]
KINDS = ["bert", "roberta", "gpt2", "xlmr", "t5"]


def as_row(case):
    return {"id": case["kind"]} | {
        name: case.get(name, "") for name in ("sentence", "target", "spans", "idiom", "language")
    }


@pytest.fixture(scope="module", params=KINDS)
def awkward(request, tmp_path_factory):
    model, path = (
        request.getfixturevalue(f"tiny_{request.param}"),
        tmp_path_factory.mktemp("awkward"),
    )
    extract(map(as_row, CASES), path, model, on_bad_row="skip", dtype="float32")
    return request.param, layerbank.open(path).view(), tiny.plain(model)


@pytest.mark.parametrize(
    "row",
    [row for row, case in enumerate(CASES) if "expect_spans" in case],
    ids=lambda row: CASES[row]["kind"],
)
def test_a_target_vector_is_the_mean_of_the_tokens_that_touch_its_characters(awkward, row):
    family, view, (tokenizer, model) = awkward
    case = CASES[row]
    assert view.table["spans"][row] == case["expect_spans"]
    ids = tokenizer.convert_tokens_to_ids(view.tokens(row))
    if "special tokens" in case["kind"]:
        own = {token for token, added in zip(ids, view.special(row), strict=True) if not added}
        assert not own & set(tokenizer.all_special_ids)
        assert "[mask]and</s>then" in tokenizer.decode(ids).lower().replace(" ", "")
        offsets = view.token_spans(row)
    else:
        encoded = tokenizer(case["sentence"], return_offsets_mapping=True)
        start = [0] * (family == "gpt2")
        assert ids == start + encoded["input_ids"]
        offsets = [(0, 0)] * len(start) + encoded["offset_mapping"]
    hidden = tiny.plain_call(tokenizer, model, ids=ids)[0][3]
    for target, span in enumerate(case["expect_spans"].split()):
        characters = set(range(*map(int, span.split(":"))))
        touching = [
            token for token, offset in enumerate(offsets) if characters & set(range(*offset))
        ]
        np.testing.assert_allclose(
            view.targets(3)[row, target], hidden[touching].mean(0), atol=1e-4
        )


def test_rows_that_cannot_be_used_are_recorded_with_their_cause(awkward):
    family, view, _ = awkward
    reasons = {view.table["id"][row]: reason for row, reason in view.skipped.items()}
    assert "bucket" in reasons.pop("target absent")
    assert "10:14" in reasons.pop("span outside the text")
    too_long = reasons.pop("longer than the model's limit")
    assert "tokens, and the limit is 512" in too_long and f"tiny-{family}" in too_long
    if family == "bert":
        assert "tiny-bert" in reasons.pop("target that yields no token (BERT)")
    assert not reasons


def test_all_bad_rows_are_listed_together_before_any_weights_are_loaded(
    tmp_path, tiny_bert, monkeypatch
):
    monkeypatch.setattr(weights, "_load", None)
    with pytest.raises(LayerbankError, match='on_bad_row="skip"') as caught:
        extract(map(as_row, CASES), tmp_path / "store", tiny_bert)
    assert all(
        f"id {case['kind']}: " in str(caught.value) for case in CASES if "expect_error" in case
    )
    assert not list(tmp_path.iterdir())


def test_skipping_is_remembered_but_never_assumed(tmp_path, tiny_bert):
    texts = ["a cat", "very " * 600, "\u200b\u200b x", "a roof"]
    assert (
        extract(texts, tmp_path, tiny_bert, on_bad_row="skip", pad_states=True)["skipped"].item()
        == 1
    )
    before = stores.snapshot(tmp_path)
    assert (
        extract(texts, tmp_path, tiny_bert, on_bad_row="skip", pad_states=True)["texts"].item() == 0
    )
    with pytest.raises(LayerbankError, match=r"id 2: .*602 tokens"):
        extract(texts, tmp_path, tiny_bert)
    assert stores.snapshot(tmp_path) == before


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_a_sentence_of_exactly_the_limit_is_taken(request, tmp_path, family):
    model = request.getfixturevalue(f"tiny_{family}")
    words = 512 - len(tiny.encoded(*tiny.plain(model), "a")["input_ids"])
    extract(
        ["a" + " a" * words, "a" + " a" * (words + 1)],
        tmp_path,
        model,
        attention=False,
        on_bad_row="skip",
    )
    assert np.diff(layerbank.open(tmp_path).view().offsets).tolist() == [512, 0]


def noise(draw):
    blocks = [
        (0x20, 0x7E),
        (0, 0x2FF),
        (0x300, 0x36F),
        (0x590, 0x6FF),
        (0x2000, 0x206F),
        (0x3040, 0x30FF),
    ]
    blocks += [
        (0x4E00, 0x9FFF),
        (0xAC00, 0xD7A3),
        (0xFB00, 0xFFEF),
        (0x1F300, 0x1FAFF),
        (0xE000, 0x10FFFF),
    ]
    return "".join(chr(draw.randint(*draw.choice(blocks))) for _ in range(draw.randint(0, 8)))


@pytest.mark.parametrize("family", KINDS)
@pytest.mark.slow
def test_a_target_amid_any_unicode_gets_exactly_its_own_tokens(request, tmp_path, family):
    draw, rows = random.Random(7), []
    for _ in range(200):
        before, word = f"x{noise(draw)} ", draw.choice(["whistle", "humdinger", "a"])
        rows.append(
            {
                "sentence": f"{before}{word} {noise(draw)}x",
                "spans": f"{len(before)}:{len(before + word)}",
                "word": word,
            }
        )
    extract(rows, tmp_path, request.getfixturevalue(f"tiny_{family}"), layers=[0], tokens=False)
    view = layerbank.open(tmp_path).view()
    for row, word in enumerate(view.table["word"]):
        (own,) = view.target_tokens(row)
        assert "".join(view.tokens(row)[token].lstrip("#▁Ġ") for token in own) == word


@pytest.fixture(scope="module")
def japanese(tmp_path_factory):
    folder = Path(tiny.build("bert", tmp_path_factory.mktemp("japanese")))
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(tiny.wordpiece_vocabulary()), encoding="utf-8")
    transformers.BertJapaneseTokenizer(
        str(folder / "vocab.txt"), model_max_length=512
    ).save_pretrained(folder)
    return str(folder)


def test_a_tokenizer_without_offsets_is_aligned_or_the_row_refused(tmp_path, japanese):
    rows = [
        {"sentence": "二人は腹を割って話した。", "spans": "5:8 3:4"},
        {
            "sentence": "腹の 鷹 は  腹を割った",
            "spans": "8:9",
        },  # one unknown character, and the second 腹
        {"sentence": "鷹鷲 ЖЖ Щ 腹", "spans": "8:9"},  # unknown tokens side by side
    ]
    extract(rows, tmp_path, japanese, on_bad_row="skip")
    view = layerbank.open(tmp_path).view()
    spelt = [
        ["".join(view.tokens(row)[t].lstrip("#") for t in own) for own in view.target_tokens(row)]
        for row in (0, 1)
    ]
    assert spelt == [["割って", "腹"], ["腹"]]
    assert view.target_tokens(1)[0].tolist() == [5] and view.token_spans(1)[3] == (3, 4)
    assert "unambiguously" in view.skipped[2]


def test_alignment_follows_normalisation_and_never_guesses():
    assert align("ＡＢ ｶﾞｽ㈱", ["AB", "ガ", "##ス", "(", "株", ")"]) == [
        (0, 2),
        (3, 4),
        (5, 6),
        (6, 7),
        (6, 7),
        (6, 7),
    ]
    assert align("a?b", ["a", None, "b"]) == [(0, 1), (1, 2), (2, 3)]
    assert align("?a?a?", [None, "a", None]) is None
    assert align("abc", ["a", "c"]) is None
    assert align("abc", ["a", "b"]) is None


def test_alignment_of_any_cut_of_any_unicode_gives_back_the_cut():
    draw = random.Random(3)
    for _ in range(300):
        words = [f"x{noise(draw)}y" for _ in range(draw.randint(1, 6))]
        starts = np.cumsum([0] + [len(word) + 1 for word in words])
        spans = align(
            " ".join(words), [unicodedata.normalize("NFKC", word).lower() for word in words]
        )
        assert spans == [
            (start, start + len(word)) for start, word in zip(starts, words, strict=False)
        ]
