"""Sparse autoencoders, against SAELens' own `encode` on the states that transformers gives."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.store import arrays, derive, info
from tests import stores, tiny

pytestmark = [pytest.mark.sae, pytest.mark.filterwarnings(r"ignore:\s*This SAE has non-empty")]
sae_lens = pytest.importorskip("sae_lens")

TEXTS = stores.sentences(120)
HOOK = "blocks.1.hook_resid_post"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.build("gpt2", tmp_path_factory.mktemp("models") / "gpt2", depth=3, head=True)


@pytest.fixture(scope="module")
def extracted(tmp_path_factory, model):
    path = tmp_path_factory.mktemp("sae") / "store"
    sites = ["attention_out", "mlp_out", "heads"]
    extract(TEXTS, path, model, sites=sites, attention=False, dtype="float32")
    return path


@pytest.fixture
def store(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "store")


@pytest.fixture(scope="module")
def trained(extracted, tmp_path_factory):
    """By SAELens, from `view.batches`."""
    from sae_lens.config import LoggingConfig, SAETrainerConfig

    view = layerbank.open(extracted).view()
    torch.manual_seed(0)
    config = sae_lens.TopKTrainingSAEConfig(d_in=view.info.width, d_sae=128, k=8)
    config.metadata.model_name = "gpt2-small"
    config.metadata.hook_name = HOOK
    passes = (view.batches(2, 128, seed=seed) for seed in range(999))
    batches = (torch.from_numpy(batch) for one in passes for batch in one)
    silent = LoggingConfig(log_to_wandb=False)
    training = SAETrainerConfig(30_000, 128, lr=3e-3, lr_end=3e-3, logger=silent)
    folder = tmp_path_factory.mktemp("trained") / "small-sae"
    trainer = sae_lens.SAETrainer(training, sae_lens.TopKTrainingSAE(config), batches)
    trainer.fit().save_inference_model(folder)
    return folder


def perfect(folder, width, hook, **metadata):
    """An autoencoder whose features are the positive and the negative parts of its input."""
    reshape = "hook_z" if hook.endswith("_z") else "none"
    config = sae_lens.StandardSAEConfig(d_in=width, d_sae=2 * width, reshape_activations=reshape)
    for name, value in {"model_name": "gpt2", "hook_name": hook, **metadata}.items():
        config.metadata[name] = value
    sae = sae_lens.StandardSAE(config)
    sae.W_dec.data = torch.cat([torch.eye(width), -torch.eye(width)])
    sae.W_enc.data = sae.W_dec.data.T.contiguous()
    sae.save_model(folder)
    return folder


def width_of(store):
    return layerbank.open(store).view().info.width


def ids_of(view, model):
    """Each row's [1, token]."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    for row in range(len(view)):
        yield torch.tensor([tokenizer.convert_tokens_to_ids(view.tokens(row))])


@torch.no_grad()
def test_the_features_and_their_scores_are_those_of_saelens(store, trained, model):
    result = stores.cli("store", "derive", store, "--name", "sae", "--sae", trained)
    assert result.exit_code == 0, result.output
    view = layerbank.open(store).view(site="sae")
    assert (view.layers, view.info.width, arrays.is_sparse(view)) == ((2,), 128, True)

    sae = sae_lens.SAE.load_from_disk(trained)
    network = transformers.AutoModel.from_pretrained(model)
    ordinary = []
    for row, ids in enumerate(ids_of(view, model)):
        (states,) = network(ids, output_hidden_states=True).hidden_states[2]
        np.testing.assert_allclose(view.hidden(row, [2])[0], sae.encode(states), atol=1e-4)
        ordinary.append(states[1:])
    states = torch.cat(ordinary)
    explained = 1 - (sae(states) - states).square().mean() / states.var(0, correction=0).mean()
    active = (sae.encode(states) != 0).sum(1).float().mean()
    explained, active = float(explained), float(active)
    (record,) = info(store)["models"][0]["derived"]
    assert (record["explained"], record["active"]) == pytest.approx((explained, active), abs=1e-3)
    assert f"{explained:.1%} of the variance, with {active:.1f} active" in result.output
    assert record["function"] == "small-sae" and len(record["sha256"]) == 64
    assert next(store.glob("derivations/*")).stat().st_size < 3000  # so it holds no weights


@pytest.mark.parametrize("centred", [False, True])
@torch.no_grad()
def test_each_hook_is_the_state_that_transformerlens_has_there(store, model, tmp_path, centred):
    loading = {"center_writing_weights": True} if centred else {}
    bridge = sae_lens.SAETransformerBridge.boot_transformers(str(model), device="cpu", **loading)
    _, cache = bridge.run_with_cache(next(ids_of(layerbank.open(store).view(), model)))
    hooks = ("hook_resid_pre", "hook_resid_post", "hook_attn_out", "hook_mlp_out", "attn.hook_z")
    for name in hooks:
        hook = f"blocks.1.{name}"
        folder = perfect(
            tmp_path / name, width_of(store), hook, model_from_pretrained_kwargs=loading
        )
        (layer,) = derive(store, name=name, sae=folder)["layer"]
        expected = sae_lens.SAE.load_from_disk(folder).encode(cache[hook])[0]
        found = layerbank.open(store).view(site=name).hidden(0, [layer])[0]
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("hook", "metadata", "message"),
    [
        (HOOK, {"model_name": "pythia-70m-deduped"}, "made for 'EleutherAI/pythia-70m-deduped'"),
        (HOOK, {"model_name": "gpt2-medium"}, "made for"),
        (HOOK, {"model_from_pretrained_kwargs": {"revision": "step512"}}, "made for"),
        ("", {}, "Set `hook_name`"),
        ("blocks.1.hook_resid_mid", {}, "no store holds"),
        ("blocks.2.hook_resid_post", {}, "before the final norm"),
        ("blocks.7.hook_mlp_out", {}, "only 3 blocks"),
        ("blocks.1.attn.hook_z", {"hook_head_index": 0}, "single head"),
        (
            "blocks.1.attn.hook_z",
            {"model_from_pretrained_kwargs": {"fold_value_biases": True}},
            "value biases",
        ),
        (HOOK, {"hook_name_out": "blocks.2.hook_mlp_out"}, "transcoder"),
        ("blocks.1.mlp.hook_post", {}, "layerbank extract .* --site neurons"),
    ],
)
def test_one_for_another_model_or_state_is_refused(store, tmp_path, hook, metadata, message):
    folder = perfect(tmp_path / "sae", width_of(store), hook, **metadata)
    before = stores.snapshot(store)
    with pytest.raises(LayerbankError, match=message):
        derive(store, name="sae", sae=folder)
    assert stores.snapshot(store) == before


def test_one_that_explains_under_half_is_refused(store, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "sae")
    config = json.loads((folder / "cfg.json").read_text())
    config["metadata"]["hook_name"] = "blocks.3.hook_resid_pre"
    (folder / "cfg.json").write_text(json.dumps(config))
    with pytest.raises(LayerbankError, match=r"explains .*% of the variance of layer 3"):
        derive(store, name="sae", sae=folder)
    with pytest.raises(LayerbankError, match="takes 3 dimensions"):
        derive(store, name="sae", sae=perfect(tmp_path / "narrow", 3, HOOK))


@pytest.mark.parametrize(
    ("source", "message"),
    [(".", "cannot load"), ("nowhere/id", "no folder"), ("gpt2-small-res-jb/x", "Valid IDs")],
)
def test_what_is_no_autoencoder_gets_a_clear_error(store, source, message, monkeypatch):
    monkeypatch.chdir(store)
    with pytest.raises(LayerbankError, match=message):
        derive(store, name="sae", sae=source)


def test_without_the_extra_the_error_names_it(store, trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "sae_lens", None)
    with pytest.raises(LayerbankError, match=r"pip install 'layerbank\[sae\]'"):
        derive(store, name="sae", sae=trained)


def test_one_name_takes_an_autoencoder_for_each_layer(store, tmp_path, model):
    folders = [
        perfect(tmp_path / f"at-{layer}", width_of(store), f"blocks.{layer}.hook_resid_pre")
        for layer in (1, 2)
    ]
    for folder in folders:
        derive(store, name="sae", sae=folder)
    assert derive(store, name="sae", sae=folders[0], replace=True)["bytes"].tolist() == [0]
    assert layerbank.open(store).view(site="sae").layers == (1, 2)

    extract(["the cat"], store, model, name="more", attention=False)
    with pytest.raises(MissingFeatureError, match=r"store derive .* --sae at-1 .*--dataset more"):
        layerbank.open(store).view(dataset="more", site="sae")


def test_another_autoencoder_needs_replace(store, trained, tmp_path):
    derive(store, name="sae", sae=trained)
    other = sae_lens.SAE.load_from_disk(trained)
    other.W_dec.data[0] *= 1.001  # which no feature shows
    other.save_model(tmp_path / "other")
    with pytest.raises(LayerbankError, match="replace=True"):
        derive(store, name="sae", sae=tmp_path / "other")


def test_a_worker_loads_the_autoencoder_for_itself(store, trained):
    derive(store, name="here", sae=trained)
    derive(store, name="there", sae=trained, workers=1)
    here, there = (layerbank.open(store).view(site=site) for site in ("here", "there"))
    np.testing.assert_array_equal(there.pooled(2), here.pooled(2))
