"""Sites, the lens and attribution, against plain hooks."""

import numpy as np
import pytest
import torch

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import _budget, extract
from layerbank.extract.models import sites
from tests import stores, tiny

SITES = ["heads", "neurons", "attention_out", "mlp_out"]
ROWS = [
    {"sentence": "the cat hit the roof", "target": "roof"},
    {"sentence": "the cat is cold", "target": "cat"},
]
# The list of blocks, then the modules whose input or output each site is.
BERT = ("encoder.layer", *["attention.output.dense", "output.dense"] * 2)
LLAMA = ("layers", "self_attn.o_proj", "mlp.down_proj", "self_attn", "mlp")
NORMED = (*LLAMA[:3], "post_attention_layernorm", "post_feedforward_layernorm")
HOOKS = {
    "bert": BERT,
    "roberta": BERT,
    "distilbert": ("transformer.layer", "attention.out_lin", "ffn.lin2", "attention", "ffn"),
    "modernbert": ("layers", "attn.Wo", "mlp.Wo", "attn", "mlp"),
    "gpt2": ("h", "attn.c_proj", "mlp.c_proj", "attn", "mlp"),
    "gpt_neox": ("layers", "attention.dense", "mlp.dense_4h_to_h", "attention", "mlp"),
    **dict.fromkeys(("llama", "qwen3", "gemma", "olmo"), LLAMA),
    **dict.fromkeys(("gemma2", "gemma3_text", "olmo2"), NORMED),
}


def hooked(model, family, ids):
    """For each site, and for the blocks' outputs: [layer, token, width]."""
    blocks, *paths = HOOKS[family]
    found, hooks = {site: [] for site in [*SITES, "block"]}, []
    for block in model.get_submodule(blocks):
        for site, path in zip(found, [*paths, ""], strict=True):

            def keep(module, inputs, output, site=site):
                values = inputs if site in SITES[:2] else output
                found[site].append((values[0] if isinstance(values, tuple) else values).clone())

            hooks.append(block.get_submodule(path).register_forward_hook(keep))
    with torch.no_grad():
        model(input_ids=torch.tensor([ids]))
    for hook in hooks:
        hook.remove()
    return {site: torch.cat(values) for site, values in found.items()}


@pytest.mark.parametrize("family", HOOKS)
def test_each_site_equals_a_plain_hook(tmp_path, family):
    model = tiny.build(family, tmp_path / "model")
    extract(ROWS, tmp_path / "store", model, sites=SITES, dtype="float32")
    tokenizer, plain = tiny.plain(model)
    for row, cells in enumerate(ROWS):
        found = hooked(
            plain, family, tiny.encoded(tokenizer, plain, cells["sentence"])["input_ids"]
        )
        for site in SITES:
            view, expected = layerbank.open(tmp_path / "store").view(site=site), found[site].numpy()
            assert stores.error(view.hidden(row), expected) < 1e-4
            np.testing.assert_allclose(view.pooled(2, "mean")[row], expected[1].mean(0), atol=1e-4)
            target = expected[2, view.target_tokens(row)[0]].mean(0)
            np.testing.assert_allclose(view.targets(3)[row, 0], target, atol=1e-4)


def test_a_site_is_added_alone_and_each_thread_keeps_its_own_batch(
    tmp_path, tiny_bert, monkeypatch
):
    texts, before = stores.sentences(60), torch.get_num_threads()
    extract(texts, tmp_path, tiny_bert)
    options = {"sites": "neurons", "layers": [2], "dtype": "float16"}
    foretold = extract(texts, tmp_path, tiny_bert, dry_run=True, **options)
    tokens = foretold["tokens"].item()
    assert foretold["bytes"].item() == (tokens + 3 * len(set(texts))) * 64 * 2 + tokens * 16
    monkeypatch.setitem(_budget._BATCH_TOKENS, "cpu", 30)
    torch.set_num_threads(4)
    try:
        extract(texts, tmp_path, tiny_bert, **options)
    finally:
        torch.set_num_threads(before)
    view, (tokenizer, plain) = layerbank.open(tmp_path).view(site="neurons"), tiny.plain(tiny_bert)
    for row, text in enumerate(texts):
        expected = hooked(plain, "bert", tokenizer(text)["input_ids"])["neurons"][[1]].numpy()
        assert stores.error(view.hidden(row, [2]), expected) < 1e-3


def test_a_site_that_is_unknown_absent_or_misplaced_is_refused(tmp_path, tiny_llama, monkeypatch):
    with pytest.raises(LayerbankError, match=r"not known for .* \(mpt\)"):
        extract(
            ROWS,
            tmp_path / "store",
            tiny.build("mpt", tmp_path / "mpt"),
            sites="heads",
            dry_run=True,
        )
    experts = tiny.build("mixtral", tmp_path / "experts")
    with pytest.raises(LayerbankError, match="mixture of experts"):
        extract(ROWS, tmp_path / "store", experts, sites="neurons")
    assert extract(ROWS, tmp_path / "fine", experts, sites="mlp_out")["texts"].item() == 2
    monkeypatch.setitem(
        sites.LAYOUTS, "llama", sites.LAYOUTS["llama"]._replace(mlp_out="input_layernorm")
    )
    with pytest.raises(LayerbankError, match="do not add up"):
        extract(ROWS, tmp_path / "store", tiny_llama, sites="heads")
    assert not list(tmp_path.glob("store/m*/*"))


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "gemma2", "olmo2"])
@torch.no_grad()
def test_the_lens_and_attribution_follow_their_definitions(tmp_path, family):
    folder = tiny.build(family, tmp_path / "model", head=True)
    extract(
        ROWS, tmp_path / "store", folder, lens=True, attribution=True, tokens=False, attention=False
    )
    view, model = layerbank.open(tmp_path / "store").view(), tiny.plain_head(folder)
    body, matrix = model.base_model, model.get_output_embeddings().weight
    norm = getattr(body, {"gpt2": "ln_f", "gpt_neox": "final_layer_norm"}.get(family, "norm"))
    tokenizer = tiny.plain(folder)[0]
    ids = tiny.encoded(tokenizer, model, ROWS[1]["sentence"])["input_ids"]
    scored = np.flatnonzero(~view.special(1))
    before, wanted = np.arange(len(scored)), ids[1 : len(scored) + 1]

    hidden = torch.from_numpy(tiny.plain_call(None, body, ids=ids)[0])
    logits = torch.cat([norm(hidden[:-1]), hidden[-1:]]) @ matrix.T
    chances = (30 * (logits / 30).tanh() if family == "gemma2" else logits).softmax(2)
    np.testing.assert_allclose(
        view.lens(1)[:, scored], -chances[:, before, wanted].log2(), atol=1e-4
    )
    np.testing.assert_array_equal(view.lens(1)[-1], view.surprisal(1))
    guesses = view.guesses(1).query(f"layer == 1 and position == {scored[2]}")
    best = chances[1, 2].topk(5)
    assert guesses["token"].tolist() == tokenizer.convert_ids_to_tokens(best.indices)
    np.testing.assert_allclose(guesses["probability"], best.values, rtol=1e-4)

    def through(norm, part, whole):
        """With the scale held at the whole's."""
        if isinstance(norm, torch.nn.LayerNorm):
            part, whole = part - part.mean(1, keepdim=True), whole - whole.mean(1, keepdim=True)
        return (
            part
            / whole.square().mean(1, keepdim=True).sqrt()
            * (norm.weight + (family == "gemma2"))
        )

    found, expected = hooked(body, family, ids), []
    for layer, block in enumerate(body.get_submodule(HOOKS[family][0])):
        project, heads = block.get_submodule(HOOKS[family][1]), found["heads"][layer]
        parts = [
            project(heads * (torch.arange(32) // 8 == head)) - project(0 * heads)
            for head in range(4)
        ]
        if HOOKS[family] == NORMED:
            parts = [
                through(block.post_attention_layernorm, part, project(heads)) for part in parts
            ]
        normed = [
            through(norm, part, found["block"][-1]) for part in [*parts, found["mlp_out"][layer]]
        ]
        expected.append([(part @ (matrix - matrix.mean(0)).T)[before, wanted] for part in normed])
    np.testing.assert_allclose(view.attribution(1)[..., scored], np.array(expected), atol=1e-3)


def test_the_head_and_sites_work_in_windows_and_contexts(tmp_path, tiny_gpt2):
    """Each window gives what its tokens would give as a text."""
    options, words = (
        {"lens": True, "attribution": True, "sites": "neurons", "dtype": "float32"},
        tiny.WORDS[:12],
    )
    rows = [{"before": " ".join(words[:2]), "sentence": " ".join(words[2:])}]
    extract(rows, tmp_path / "cut", tiny_gpt2, context="before", window=9, **options)
    extract(
        [" ".join(words[:8]), " " + " ".join(words[4:])], tmp_path / "parts", tiny_gpt2, **options
    )
    cut, parts = (layerbank.open(tmp_path / name).view(site="neurons") for name in ("cut", "parts"))
    assert parts.tokens(1)[1] == "Ġon"
    for read in (
        type(cut).lens,
        type(cut).attribution,
        lambda view, row: view.hidden(row).swapaxes(1, 2),
    ):
        expected = np.concatenate(
            [read(parts, 0)[..., [0, *range(3, 9)]], read(parts, 1)[..., 5:]], -1
        )
        np.testing.assert_allclose(read(cut, 0), expected, atol=1e-4)


@pytest.mark.hub
def test_gpt2_gives_the_reference_lens_and_name_movers(tmp_path):
    prompt = "When John and Mary went to the shops, John gave the bag to"
    texts = ["She spilled the beans.", f"{prompt} Mary", f"{prompt} John"]
    extract(
        texts,
        tmp_path,
        "openai-community/gpt2",
        lens=True,
        attribution=True,
        attention=False,
    )
    view = layerbank.open(tmp_path).view()
    lens = [42.85, 23.91, 28.57, 26.31, 23.00, 19.84, 15.05, 12.23, 10.64, 1.31, 0.18, 0.23, 0.36]
    np.testing.assert_allclose(view.lens(0)[:, -2], lens, atol=0.01)
    gap = view.attribution(1)[..., -1] - view.attribution(2)[..., -1]
    shares = gap[[9, 9, 10, 11, 11, 10], [9, 6, 7, 1, 10, 12]]
    np.testing.assert_allclose(shares, [1.984, 1.625, -1.399, -0.891, -0.875, 0.601], atol=2e-3)
