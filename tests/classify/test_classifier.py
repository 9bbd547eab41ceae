import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file
from scipy.special import softmax
from sklearn.metrics import f1_score

import layerbank
from layerbank import results
from layerbank.classify import evaluate, predict, train
from layerbank.cli import main
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.results.saved import read
from tests.classify.problems import final_split

LIGHT = {"tokens": False, "attention": False}


@pytest.fixture(scope="module")
def saved(store, tmp_path_factory):
    folders = {probe: tmp_path_factory.mktemp(probe) for probe in ("linear", "mlp")}
    train(store, out=folders["linear"], dataset="uses", layer_search="linear")
    train(
        store,
        out=folders["mlp"],
        dataset="uses",
        probe="mlp",
        refit=False,
        layer_search="average",
        layers=[1, 3],
    )
    return folders


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved["linear"], tmp_path / "copy")


def describe(folder):
    return json.loads((folder / "classifier.json").read_text(encoding="utf-8"))


def rewrite(folder, **changes):
    """Change the description and give it a good checksum, as the manual defines it."""
    description = {
        key: value for key, value in describe(folder).items() if key != "checksum"
    } | changes
    checksum = hashlib.sha256(
        json.dumps(description, sort_keys=True, separators=(",", ":")).encode()
    ).hexdigest()
    (folder / "classifier.json").write_text(json.dumps(description | {"checksum": checksum}))


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_the_files_work_as_the_manual_says(store, saved, labelled, probe):
    description, weights = describe(saved[probe]), load_file(saved[probe] / "weights.safetensors")
    view = layerbank.open(store).view(dataset="uses")
    assert (description["features"], description["model"]["id"]) == (
        "contextual+static+masked",
        view.info.id,
    )
    assert len(description["layers"]) == {"linear": 1, "mlp": 2}[probe]
    expected = 0
    for index, layer in enumerate(description["layers"]):
        vectors = np.hstack(
            [view.targets(layer, kind) for kind in ("contextual", "static", "masked")]
        )
        own = {name: array[index] for name, array in weights.items()}
        if probe == "linear":
            inputs = (vectors / np.linalg.norm(vectors, axis=2, keepdims=True)).reshape(
                72, -1
            ) / np.sqrt(6)
        else:
            inputs = np.maximum(
                vectors.reshape(72, -1) @ own["hidden.weight"].T + own["hidden.bias"], 0
            )
        scores = inputs @ own["output.weight"].T + own["output.bias"]
        expected += softmax(scores, axis=1) / len(description["layers"])

    table = predict(saved[probe], store, dataset="uses")
    np.testing.assert_allclose(table[["p_idiomatic", "p_literal"]], expected, atol=1e-4)
    right = (table["predicted"] == labelled["label"]).to_numpy()
    f1 = f1_score(labelled["label"], table["predicted"], average="macro")
    assert table.attrs["score"] == pytest.approx(
        {"n": 72, "accuracy": right.mean(), "macro_f1": f1, "majority": 0.5}
    )
    if probe == "mlp":  # which was not refitted
        assert (
            right[final_split(labelled, 0)[0].dev].mean() == description["training"]["dev_accuracy"]
        )


@pytest.mark.parametrize(
    ("probe", "column", "layer_search"),
    [
        ("linear", "Part", "linear"),
        ("mlp", "Part", "average"),
        ("linear", "half", "average"),
        ("mlp", "half", "linear"),
    ],
)
def test_with_a_corpus_split_it_is_the_classifier_that_was_scored(
    store, tmp_path, caplog, probe, column, layer_search
):
    options = {"features": "contextual+static:mean", "split": f"column:{column}", "dataset": "uses"}
    options |= {"layer_search": layer_search, "layers": [1, 2]}
    evaluate(store, out=tmp_path / "out", probes=probe, seeds=1, **options)
    scored = results.load(tmp_path / "out", "classify_rows").query("features != ''")
    train(store, out=tmp_path / "saved", probe=probe, **options)
    table = predict(tmp_path / "saved", store, dataset="uses", where={"part": "test"})
    assert list(table["predicted"]) == list(scored["predicted"])
    np.testing.assert_allclose(table.filter(like="p_").max(axis=1), scored["confidence"], atol=1e-4)
    assert describe(tmp_path / "saved")["version"] == 4
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_training_on_test_rows_draws_a_warning(store, tmp_path, caplog):
    options = {"dataset": "uses", "probe": "linear", "layers": [1], "out": tmp_path}
    train(store, where={"part": ["train", "dev"]}, **options)
    assert "marked test" not in caplog.text
    train(store, **options)
    assert (
        "18 rows marked test in column 'part'" in caplog.text
        and 'split="column:part"' in caplog.text
    )
    with pytest.raises(LayerbankError, match='only split="column:NAME"'):
        train(store, split="random", **options)


@pytest.mark.parametrize("release_1", [False, True])
def test_predict_warns_only_of_sentences_that_were_trained_on(store, tmp_path, caplog, release_1):
    train(
        store,
        out=tmp_path,
        dataset="uses",
        probe="linear",
        layers=[1],
        where={"part": ["train", "dev"]},
    )
    if release_1:
        training = describe(tmp_path)["training"]
        rewrite(tmp_path, training={key: training[key] for key in ("where", "dataset_hash")})
    predict(tmp_path, store, dataset="uses", where={"part": "test"})
    assert "trained on" not in caplog.text
    predict(tmp_path, store, dataset="uses", where={"part": ["dev", "test"]})
    assert "18 of the 36 scored rows" in caplog.text


def test_predict_knows_a_retyped_sentence_in_another_store(
    saved, labelled, tiny_bert, tmp_path, caplog
):
    new = labelled[["sentence", "spans", "label"]].head(3)
    new = new.assign(sentence=new["sentence"].str.upper().str.cat(["!", " ", " Then we left."]))
    extract(new, tmp_path / "s.zarr", [tiny_bert], **LIGHT)
    predict(saved["linear"], tmp_path / "s.zarr")
    assert "2 of the 3 scored rows" in caplog.text
    # Classifiers that are already saved hold hashes made in this way.
    letters = "".join(filter(str.isalnum, labelled["sentence"][0].lower()))
    hashes = describe(saved["linear"])["training"]["sentence_hashes"]
    assert hashlib.sha256(letters.encode()).hexdigest()[:16] in hashes.split()


def test_predict_advises_no_option_that_it_lacks(store, saved):
    with pytest.raises(LayerbankError, match="targets marked") as error:
        predict(saved["linear"], store, dataset="plain")
    assert "--features" not in str(error.value)


def test_commands_train_on_one_store_and_label_another(
    store, labelled, tiny_bert, tiny_bert_b, tmp_path
):
    new = labelled[["id", "sentence", "spans", "label"]].head(6).copy()
    new.loc[0, "spans"], new.loc[1, "label"], new.loc[2, "label"], new.loc[3, "id"] = (
        "",
        "",
        "unsure",
        "=1+1",
    )
    extract(new, tmp_path / "new.zarr", [tiny_bert_b, tiny_bert], **LIGHT)
    classifier, out = str(tmp_path / "a" / "classifier"), str(tmp_path / "b" / "predictions.csv")
    for command in (
        [
            "train",
            store,
            "--dataset",
            "uses",
            "--probe",
            "linear",
            "--layers",
            "1-2",
            "-o",
            classifier,
        ],
        ["predict", classifier, str(tmp_path / "new.zarr"), "-o", out],
    ):
        done = CliRunner().invoke(main, ["classify", *command], catch_exceptions=False)
    assert "on 3 labelled rows" in done.stdout and "'unsure'" in done.stderr
    written = pd.read_csv(out)
    assert list(written["predicted"].isna()) == [True] + [False] * 5
    assert written["id"][3] == "'=1+1"
    expected = predict(classifier, store, dataset="uses")["p_literal"][1:6]
    np.testing.assert_allclose(written["p_literal"][1:], expected, atol=0.01)


def test_what_a_classifier_needs_is_read_from_any_version(store, saved):
    wanted = read(saved["mlp"])[0]
    assert (wanted.stored_features, wanted.layers) == (("contextual", "static", "masked"), (1, 3))
    assert wanted.model["id"] == layerbank.open(store).view(dataset="uses").info.id
    first = Path(__file__).parents[1] / "compatibility" / "format1" / "linear"
    old, _ = read(first)
    assert old.model.items() >= describe(first)["model"].items()
    assert (old.site, old.model["precision"], old.model["bos"]) == ("hidden", "float32", False)


def test_three_classes_from_pooled_vectors(store, tmp_path, caplog):
    assert (
        train(store, out=tmp_path, dataset="plain", label="length", probe="linear")["features"][0]
        == "pooled:mean"
    )
    table = predict(tmp_path, store, dataset="plain")
    np.testing.assert_allclose(table[["p_long", "p_medium", "p_short"]].sum(axis=1), 1)
    assert table.attrs["score"]["accuracy"] > 0.6
    assert "72 of the 72 scored rows have a sentence" in caplog.text


def test_another_models_features_are_refused(saved, labelled, tiny_bert, tmp_path):
    extract(labelled.head(2), tmp_path / "s.zarr", [tiny_bert], random_weights=0, **LIGHT)
    with pytest.raises(LayerbankError, match=r"not those of .*random0"):
        predict(saved["linear"], tmp_path / "s.zarr")


def test_missing_masked_vectors_give_the_command_that_adds_them(
    saved, labelled, tiny_bert, tmp_path
):
    extract(labelled.head(2).drop(columns="label"), tmp_path / "s.zarr", [tiny_bert], **LIGHT)
    with pytest.raises(MissingFeatureError, match=r"layerbank extract .*--masked"):
        predict(saved["linear"], tmp_path / "s.zarr")


@pytest.mark.parametrize("name", ["classifier.json", "weights.safetensors"])
def test_a_damaged_file_is_refused_or_harmless(store, copy, name):
    bank = layerbank.open(store)
    expected, whole = predict(copy, bank, dataset="uses"), (copy / name).read_bytes()
    for position in np.random.default_rng(0).integers(len(whole), size=20):
        (copy / name).write_bytes(
            whole[:position] + bytes([whole[position] ^ 1 << position % 8]) + whole[position + 1 :]
        )
        try:
            pd.testing.assert_frame_equal(predict(copy, bank, dataset="uses"), expected)
        except LayerbankError as error:
            assert str(copy) in str(error)
    (copy / name).write_bytes(whole[:-9])
    with pytest.raises(LayerbankError, match=name):
        predict(copy, bank, dataset="uses")
    (copy / name).unlink()
    with pytest.raises(LayerbankError, match=name):
        predict(copy, bank, dataset="uses")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 5}, "Upgrade layerbank"),
        ({"classes": ["one"]}, "damaged"),
        ({"probe": "mlp"}, "damaged"),
        ({"layers": []}, "damaged"),
        ({"features": "contextual"}, "weights for 192 inputs"),
    ],
)
def test_a_newer_or_inconsistent_description_is_refused(store, copy, changes, message):
    rewrite(copy, **changes)
    with pytest.raises(LayerbankError, match=message):
        predict(copy, store, dataset="uses")


def test_only_a_classifier_is_ever_replaced(store, copy, tmp_path):
    options = {"dataset": "uses", "probe": "linear", "features": "pooled", "layers": [1]}
    train(store, out=copy, **options)
    assert describe(copy)["features"] == "pooled:mean"
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]

    (tmp_path / "foreign").mkdir()
    kept = [copy / "notes.txt", tmp_path / "foreign" / "classifier.json", tmp_path / "file"]
    for path in kept:
        path.write_text("{}")
    for out in (copy, tmp_path / "foreign", tmp_path / "file", store):
        with pytest.raises(LayerbankError, match="left alone"):
            train(store, out=out, **options)
    assert [path.read_text() for path in kept] == ["{}"] * 3
