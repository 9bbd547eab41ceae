"""Families with habits of their own: each agrees with a plain call, or is rightly refused."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import _batches, _budget, extract
from layerbank.extract.models import model as running
from tests import stores, tiny

ENCODERS = ["xlnet", "xlm", "flaubert", "luke", "ibert", "esm"]
DECODERS = ["gpt1", "gemma", "gemma2", "gpt_neo", "llama4_text", "mistral", "mpt", "phi3"]
TEXTS = [
    "She spilled the beans.",
    "It was a long, cold and very wet walk over the hills, " * 2 + "he said.",
]
LABELLED = [{"sentence": "the cat hit the roof", "target": "roof", "label": "literal"}]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    return lambda family: (
        str(folder / family) if (folder / family).exists() else tiny.build(family, folder / family)
    )


@pytest.fixture(autouse=True)
def one_batch(monkeypatch):
    monkeypatch.setattr(_batches, "_LEAST_FILL", 0)


@pytest.mark.parametrize("family", ENCODERS + DECODERS)
@pytest.mark.slow
def test_all_layers_and_early_ones_agree_with_a_plain_call(tmp_path, built, family):
    model, plain = built(family), tiny.plain(built(family))
    extract(TEXTS, tmp_path / "all", model, dtype="float32")
    assert tiny.worst_error(tmp_path / "all", plain, TEXTS) < 1e-5
    extract(TEXTS, tmp_path / "early", model, dtype="float32", layers=[2], attention=False)
    early = layerbank.open(tmp_path / "early").view()
    assert stores.error(early.hidden(0, [2]), tiny.plain_call(*plain, TEXTS[0])[0][[2]]) < 1e-5

    assert early.info.causal == (family in DECODERS)
    maps = tiny.plain_call(*plain, TEXTS[1])[1]  # [layer, head, query, key]
    seen = [int(np.count_nonzero(layer[:, -1].sum(0))) for layer in maps]  # by the last token
    windows = [count - 1 if count < maps.shape[-1] else None for count in seen]
    assert list(early.info.reach or [None] * len(maps)) == windows


def test_token_types_are_passed_when_the_tokenizer_gives_them(tmp_path):
    model = tiny.build("xlnet", tmp_path / "model")
    without = tiny.plain_call(*tiny.plain(model), TEXTS[0])[0]
    path, names = (
        Path(model, "tokenizer_config.json"),
        ["input_ids", "token_type_ids", "attention_mask"],
    )
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_input_names": names}))
    assert stores.error(tiny.plain_call(*tiny.plain(model), TEXTS[0])[0], without) > 1e-3
    extract(TEXTS, tmp_path / "store", model, dtype="float32")
    assert tiny.worst_error(tmp_path / "store", tiny.plain(model), TEXTS) < 1e-5


@pytest.mark.parametrize("family", ["xlnet", "xlm", "flaubert", "gpt1"])
def test_a_targets_tokens_are_found_after_typographic_marks(tmp_path, built, family):
    text, plain = "“It’s cold” – the cat hit the roof", tiny.plain(built(family))
    extract([{"sentence": text, "target": "roof"}], tmp_path, built(family), dtype="float32")
    pieces = plain[0].convert_ids_to_tokens(plain[0](text)["input_ids"])
    own = [
        n
        for n, piece in enumerate(pieces)
        if piece.removesuffix("</w>") in ("r", "o", "f", "▁roof")
    ][-4:]
    own = (
        own[-1:] if family == "xlnet" else own
    )  # one piece, where the others have a piece a letter
    expected = tiny.plain_call(*plain, text)[0][2, own].mean(0)
    np.testing.assert_allclose(
        layerbank.open(tmp_path).view().targets(2, "contextual")[0, 0], expected, atol=1e-5
    )


@pytest.mark.parametrize("family", ["luke", "ibert", "esm", "mpt", "xlm", "gpt1"])
@pytest.mark.slow
def test_the_limit_is_the_longest_text_that_a_plain_call_takes(tmp_path, built, family):
    plain = tiny.plain(built(family))
    texts = [
        "a " * count + "a" for count in range(tiny.RARER_POSITIONS - 5, tiny.RARER_POSITIONS + 1)
    ]

    def runs(text):
        try:
            tiny.plain_call(*plain, text)
        except (IndexError, RuntimeError):
            return False
        return True

    extract(texts, tmp_path, built(family), attention=False, tokens=False, on_bad_row="skip")
    assert list(layerbank.open(tmp_path).view().valid) == list(map(runs, texts))


def test_a_causal_model_with_a_mask_token_gets_no_masked_pass(tmp_path, built):
    tokenizer = tiny.plain(built("gemma"))[0]
    assert tokenizer.mask_token == "<mask>"
    with pytest.raises(LayerbankError, match="is causal"):
        extract(LABELLED, tmp_path / "gemma", built("gemma"), masked=True)
    done = extract(LABELLED, tmp_path / "gemma", built("gemma"))
    assert done["tokens"].item() == len(tokenizer(LABELLED[0]["sentence"])["input_ids"])
    assert not layerbank.open(tmp_path / "gemma").view().has("masked")
    extract(LABELLED, tmp_path / "xlnet", built("xlnet"))
    assert layerbank.open(tmp_path / "xlnet").view().has("masked")


@pytest.mark.slow
def test_longrope_values_depend_on_neither_the_batch_nor_other_threads(
    tmp_path, built, monkeypatch
):
    texts, before = ["a " * count + "cat" for count in range(25, 50)], torch.get_num_threads()
    monkeypatch.setitem(_budget._BATCH_TOKENS, "cpu", 170)
    torch.set_num_threads(2)
    try:
        extract(texts, tmp_path, built("phi3"), dtype="float32")
    finally:
        torch.set_num_threads(before)
    assert tiny.worst_error(tmp_path, tiny.plain(built("phi3")), texts) < 1e-4


@pytest.mark.parametrize(
    ("family", "options", "reason"),
    [
        ("phi3", {"pad_states": True}, "past 40 tokens .LongRoPE."),
        ("llama4_text", {}, "chunks of 200 tokens"),
        ("squeezebert", {}, "scores, not probabilities"),
    ],
)
def test_a_feature_that_would_mislead_is_refused_and_states_are_not(
    tmp_path, built, family, options, reason
):
    texts, model = ["a cat", "a " * 210 + "cat"], built(family)
    with pytest.raises(LayerbankError, match=reason):
        extract(texts, tmp_path, model, **options)
    extract(texts, tmp_path, model, attention=False, dtype="float32")
    for row, text in enumerate(texts):
        expected = tiny.plain_call(*tiny.plain(model), text)[0]
        assert stores.error(layerbank.open(tmp_path).view().hidden(row), expected) < 1e-5


@pytest.mark.parametrize(
    ("family", "attending"), [("lfm2", [2]), ("jamba", [2]), ("qwen3_next", [2]), ("mamba", [])]
)
@pytest.mark.slow
def test_hybrid_and_recurrent_models_have_attention_only_at_some_layers(
    tmp_path, family, attending
):
    model, texts = (
        tiny.build(family, tmp_path / "model", head=True),
        ["the cat hit", "the cat is on the ice"],
    )
    extract(texts, tmp_path / "store", model, dtype="float32", lens=True)
    tiny.assert_surprisal(tmp_path / "store", model, texts)
    view, (tokenizer, plain) = layerbank.open(tmp_path / "store").view(), tiny.plain(model)
    assert view.has("attention") == bool(attending)
    for row, text in enumerate(texts):
        hidden, maps = tiny.plain_call(tokenizer, plain, text)
        if family == "mamba":
            # Its own list starts after the first block, and ends with the last one twice.
            ids = tiny.encoded(tokenizer, plain, text)["input_ids"]
            embedded = plain.embeddings.weight[ids].detach()
            hidden = np.stack([embedded, *hidden[:-2], hidden[-1]])
        else:
            assert stores.error(view.attention(row, attending), maps) < 1e-4
        assert stores.error(view.hidden(row), hidden) < 1e-4


TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SECTIONS = {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
}
LLAMA4_TOWER = {"vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16}
QWEN_TOWER = {
    "depth": 1,
    "hidden_size": 16,
    "num_heads": 2,
    "intermediate_size": 16,
    "out_hidden_size": 32,
}


@pytest.mark.parametrize(
    ("family", "text", "tower"),
    [
        ("gemma3", {}, TOWER | {"image_size": 32}),
        ("mistral3", {"model_type": "mistral"}, TOWER | {"head_dim": 8, "image_size": 32}),
        ("qwen2_5_vl", SECTIONS, QWEN_TOWER),
        ("qwen3_vl", SECTIONS, QWEN_TOWER),
        ("llama4", {"num_local_experts": 2, "intermediate_size_mlp": 64}, TOWER | LLAMA4_TOWER),
    ],
)
@pytest.mark.slow
def test_the_text_model_of_a_multimodal_checkpoint_runs_without_its_tower(
    tmp_path, tiny_gpt2, monkeypatch, family, text, tower
):
    folder, tokenizer = tmp_path / "model", tiny.plain(tiny_gpt2)[0]
    text = text | tiny.SIZE | {"num_hidden_layers": 2, "num_key_value_heads": 2, "head_dim": 8}
    text |= {"vocab_size": len(tokenizer), "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=tower)
    whole = transformers.AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager"
    ).eval()
    whole.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    loaded, load = [], running.load
    monkeypatch.setattr(running, "load", lambda *given: loaded.append(load(*given)) or loaded[-1])

    extract(TEXTS, tmp_path / "store", folder, dtype="float32")
    extract(
        TEXTS,
        tmp_path / "store",
        folder,
        surprisal=True,
        sites=None if family == "llama4" else "heads",
    )
    view = layerbank.open(tmp_path / "store").view()
    ids = [0, *transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[0])["input_ids"]]
    hidden, maps = tiny.plain_call(None, whole, ids=ids)
    assert (
        stores.error(view.hidden(0), hidden) < 1e-5 and stores.error(view.attention(0), maps) < 1e-5
    )
    expected = tiny.plain_bits(whole, ids)[np.arange(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(view.surprisal(0)[1:], expected, atol=1e-4)
    assert not [name for each, _ in loaded for name, _ in each.named_parameters() if "vis" in name]


@pytest.mark.skipif(
    transformers.utils.is_sentencepiece_available(), reason="needs sentencepiece absent"
)
def test_a_sentencepiece_checkpoint_names_the_packages_it_needs(tmp_path):
    model = Path(tiny.build("xlnet", tmp_path / "model"))
    (model / "tokenizer.json").unlink()
    (model / "spiece.model").write_bytes(b"\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02")
    with pytest.raises(LayerbankError, match="pip install sentencepiece protobuf"):
        extract(TEXTS, tmp_path / "store", model)


def test_a_moses_checkpoint_names_the_package_it_needs(tmp_path, built, monkeypatch):
    model = built("flaubert")
    monkeypatch.setitem(sys.modules, "sacremoses", None)
    with pytest.raises(LayerbankError, match="install sacremoses"):
        extract(TEXTS, tmp_path, model)
