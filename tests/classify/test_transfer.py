"""--split transfer, the probe `means`, directions, sites and contexts."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
from sklearn.neighbors import NearestCentroid
from transformers import AutoModelForCausalLM, AutoTokenizer

import layerbank
from layerbank import results
from layerbank.classify import direction, evaluate, predict, train
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from layerbank.results.saved import read
from tests import stores

LAST = {"features": "pooled:last", "dataset": "plain"}
ACROSS = LAST | {"split": "transfer", "group": "source", "seeds": 1}


@pytest.fixture(scope="module")
def gpt2(tiny_gpt2):
    return AutoModelForCausalLM.from_pretrained(tiny_gpt2), AutoTokenizer.from_pretrained(tiny_gpt2)


def preference(gpt2, sentences):
    """[sentence]: how much the model prefers one arbitrary next token to another."""
    model, tokenizer = gpt2
    with torch.no_grad():
        logits = [model(**tokenizer(text, return_tensors="pt")).logits[0, -1] for text in sentences]
    return np.array([float(each[20] - each[21]) for each in logits])


@pytest.fixture(scope="module")
def table(labelled, gpt2):
    """The label is the model's preference, turned round in source `=b`. One sentence is in two."""
    sentences = labelled["sentence"].str.rstrip(".!?").tolist()
    sentences[-1] = sentences[0].upper()
    score, source = preference(gpt2, sentences), np.array(["a", "=b", "007"] * 24)
    high = score > np.median(score)
    table = pd.DataFrame({"sentence": sentences, "source": source, "score": score})
    table = table.assign(
        label=np.where(high ^ (source == "=b"), "yes", "no"), high=np.where(high, "yes", "no")
    )
    return table.assign(before=[f"The {n} hit." for n in range(72)], length=labelled["length"])


@pytest.fixture(scope="module")
def bank(table, tiny_gpt2, tmp_path_factory):
    location = tmp_path_factory.mktemp("transfer") / "s.zarr"
    light = {"tokens": False, "attention": False, "dtype": "float32", "sites": ["neurons"]}
    light["bos"] = False  # as in `preference`
    extract(table, location, [tiny_gpt2], name="plain", **light)
    twice = pd.concat([table[:12], table[:12].assign(before="The cat.")])
    extract(twice, location, [tiny_gpt2], name="twice", context="before", **light)
    return layerbank.open(location)


def test_means_across_sources_equals_scikit_learns_nearest_centroid(bank, table, caplog):
    found = evaluate(bank, probes="means", refit=True, layers=[1, 2], **ACROSS)
    assert len(found) == 3 * 3 * 2 and "on 'a' is not scored on 1 row" in caplog.text
    for line in found.query("train != test").itertuples():
        vectors = bank.view(dataset="plain").pooled(line.layer, "last").astype(float)
        seen = table["source"] == line.train
        new = (table["source"] == line.test) & ~table["sentence"].str.lower().isin(
            table["sentence"][seen].str.lower()
        )
        centroids = NearestCentroid().fit(vectors[seen], table["label"][seen])
        pair = table["label"][new], centroids.predict(vectors[new])
        along = vectors[new] @ np.diff(centroids.centroids_, axis=0)[0]
        expected = (
            accuracy_score(*pair),
            f1_score(*pair, average="macro"),
            roc_auc_score(pair[0], along),
        )
        assert (line.accuracy, line.macro_f1, line.auc) == pytest.approx(expected)
        assert line.majority == pytest.approx(pair[0].value_counts(normalize=True).max())
        assert line.n == new.sum()
    aucs = found.query("layer == 2").set_index(["train", "test"])["auc"]
    assert aucs["a", "=b"] < 0.5 < aucs["a", "007"]
    assert set(found.query("train == test")["n"]) == {5}


def test_the_layer_is_chosen_within_the_training_value(bank, table, tiny_gpt2, tmp_path):
    changed = table.assign(
        label=table["label"].where(table["source"] == "a", table["label"][::-1].to_numpy())
    )
    extract(
        changed,
        tmp_path / "s.zarr",
        [tiny_gpt2],
        name="plain",
        bos=False,
        tokens=False,
        attention=False,
        dtype="float32",
    )
    tables = (
        evaluate(store, probes="linear", **ACROSS | {"seeds": 2})
        for store in (bank, tmp_path / "s.zarr")
    )
    before, after = (found.query("train == 'a'") for found in tables)
    assert list(before["chosen"]) == list(after["chosen"]) and before["chosen"].sum() == 3
    pd.testing.assert_frame_equal(*(found.query("test == 'a'") for found in (before, after)))


@pytest.mark.slow
def test_numbers_transfer_too_and_the_report_shows_the_matrices(bank, table, tmp_path):
    options = ACROSS | {
        "label": "score",
        "numeric": True,
        "refit": True,
        "penalty": 0.1,
        "layers": [2],
    }
    found = evaluate(bank, out=tmp_path, **options).set_index(["train", "test"])
    assert found["mean"]["a", "=b"] == pytest.approx(0)
    command = [
        "classify",
        "evaluate",
        bank.location,
        "-o",
        tmp_path,
        "--dataset",
        "plain",
        "--seeds",
        "1",
    ]
    done = stores.cli(
        *command, "--split", "transfer", "--group", "source", "--probe", "mlp", "--layers", "1,2"
    )
    lines = results.load(tmp_path, "classify_transfer").query("probe == 'mlp' and chosen")
    assert (
        list(lines["train"].unique()) == ["007", "=b", "a"]
        and len(done.stdout.splitlines()) == 1 + 9
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    worst = lines.query("train != test")["accuracy"].min()
    assert f"between {worst:.3f} from" in page and "AUC: plain" in page and "on 007" in page
    assert "R²: score in plain" in page and (tmp_path / "classify_transfer.png").exists()


@pytest.mark.parametrize(
    ("probe", "site"), [("means", "hidden"), ("logistic", "neurons"), ("linear", "hidden")]
)
def test_a_direction_gives_each_layers_predictions(bank, table, tmp_path, probe, site):
    options = LAST | {"probe": probe, "site": site, "label": "length", "refit": True}
    train(bank, out=tmp_path / "both", layers=[1, 3], layer_search="average", **options)
    assert (
        stores.cli("classify", "direction", tmp_path / "both", "-o", tmp_path / "d").exit_code == 0
    )
    tensors, view = load_file(tmp_path / "d"), bank.view(dataset="plain", site=site)
    with safe_open(tmp_path / "d", "numpy") as file:
        described = file.metadata()
    assert set(tensors) == {"direction.1", "bias.1", "direction.3", "bias.3"}
    assert [described[key] for key in ("model", "revision", "site")] == [
        view.info.name,
        view.info.revision,
        site,
    ]
    vectors, classes = view.pooled(3, "last"), np.array(json.loads(described["classes"]))
    if probe == "linear":
        vectors *= json.loads(described["lengths"])["3"] / np.linalg.norm(
            vectors, axis=1, keepdims=True
        )
    train(bank, out=tmp_path / "one", layers=[3], **options)
    predicted = classes[(vectors @ tensors["direction.3"].T + tensors["bias.3"]).argmax(axis=1)]
    assert list(predicted) == list(predict(tmp_path / "one", bank, dataset="plain")["predicted"])
    assert len(set(predicted)) == 3
    if probe == "means":
        means = pd.DataFrame(vectors).groupby(table["length"]).mean().to_numpy()
        np.testing.assert_allclose(
            np.diff(tensors["direction.3"], axis=0), np.diff(means, axis=0), atol=1e-4
        )


def test_adding_a_direction_moves_the_models_output(bank, table, gpt2, tmp_path):
    train(bank, out=tmp_path / "saved", probe="means", label="high", layers=[2], **LAST)
    direction(tmp_path / "saved", out=tmp_path / "d")
    no, yes = torch.from_numpy(load_file(tmp_path / "d")["direction.2"])
    sentences, block = table["sentence"][:12], gpt2[0].transformer.h[2 - 1]
    for sign in (1, -1):
        with block.register_forward_hook(
            lambda module, inputs, states, sign=sign: states + sign * (yes - no)
        ):
            assert (sign * (preference(gpt2, sentences) - table["score"][:12]) > 0).all()


def test_a_direction_needs_one_dense_layer_on_one_vector(bank, tmp_path):
    for options in ({"probe": "mlp"}, {"probe": "means", "features": "pooled:mean+pooled:last"}):
        train(bank, out=tmp_path / "saved", layers=[1], **LAST | options)
        with pytest.raises(LayerbankError, match="A direction needs"):
            direction(tmp_path / "saved", out=tmp_path / "d")
    assert read(tmp_path / "saved")[0].stored_features == ("pooled",)


def test_sites_are_kept_apart_and_a_sentence_is_one_in_any_context(bank, tmp_path):
    for site in ("hidden", "neurons"):
        options = {
            "dataset": "twice",
            "label": "high",
            "features": "pooled:last",
            "seeds": 1,
            "layers": [1],
        }
        evaluate(bank, out=tmp_path, probes="means", site=site, **options)
    folds = results.load(tmp_path, "classify_folds").query("probe == 'means'")
    assert list(folds["site"].unique()) == ["hidden", "neurons"]
    assert not (folds[["n_train", "n_dev", "n"]] % 2).any(axis=None)
    rows = (
        results.load(tmp_path, "classify_rows")
        .query("probe == 'means'")
        .groupby("site")["confidence"]
    )
    assert not np.allclose(*(confidence for _, confidence in rows))


def test_a_classifier_remembers_its_site_and_context(bank, table, tiny_gpt2, tmp_path, caplog):
    options = {"probe": "logistic", "features": "pooled", "label": "high", "layers": [2]}
    train(bank, out=tmp_path / "saved", dataset="twice", site="neurons", **options)
    assert json.loads((tmp_path / "saved" / "classifier.json").read_text())["version"] == 4
    extract(
        table[:12], tmp_path / "new.zarr", [tiny_gpt2], for_=tmp_path / "saved", dtype="float32"
    )
    expected = predict(tmp_path / "saved", bank, dataset="twice")["p_yes"][:12]
    np.testing.assert_allclose(
        predict(tmp_path / "saved", tmp_path / "new.zarr")["p_yes"], expected, atol=1e-3
    )
    assert "have a context" not in caplog.text
    predict(tmp_path / "saved", bank, dataset="plain")
    assert "have a context" in caplog.text
