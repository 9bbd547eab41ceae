"""What `evaluate`, `train` and `predict` do when they are told nothing."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

import layerbank
from layerbank import results
from layerbank.classify import evaluate, predict, section, train
from layerbank.classify._ridge_folds import fit_ridge_folds
from layerbank.classify.inputs import unit_rows
from layerbank.classify.problem import Problem
from layerbank.classify.task import Numbers
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from tests import stores
from tests.classify.problems import make_splits

LIGHT = {"tokens": False, "attention": False, "masked": False}
QUICK = {"seeds": 1, "layers": [1]}


@pytest.fixture(scope="module")
def bank(labelled, tiny_bert, tmp_path_factory):
    location = tmp_path_factory.mktemp("defaults") / "s.zarr"
    rows = np.arange(72)
    plain = labelled[["sentence", "label"]].assign(
        split=labelled["part"],
        word=[f"w{row // 8}" for row in rows],
        sense=[f"w{row // 8}.{row % 8 < 2}" for row in rows],  # the commonest has 3 in 4
        side=[f"s{row // 8 % 2}" for row in rows],
        region=np.where(rows % 2, "NA", "EU"),
    )
    idioms = labelled[["sentence", "label", "idiom", "spans", "lemmas"]].assign(
        split=labelled["part"]
    )
    for name, table in {"plain": plain, "idioms": idioms}.items():
        extract(table, location, [tiny_bert], name=name, **LIGHT)
    return layerbank.open(location)


def training_record(folder):
    return json.loads((folder / "classifier.json").read_text(encoding="utf-8"))["training"]


@pytest.mark.parametrize(
    ("options", "split"),
    [
        ({}, "column:split"),
        ({"where": {"split": "train"}}, "random"),
        ({"split": "random"}, "random"),
        ({"group": "word"}, "by-group"),
        ({"group": "id"}, "random"),
        ({"dataset": "idioms"}, "zero-shot"),
    ],
)
def test_the_corpus_split_is_followed_unless_there_is_a_split_a_group_or_idioms(
    bank, options, split
):
    assert set(evaluate(bank, **QUICK | {"dataset": "plain"} | options)["split"]) == {split}


def test_the_saved_classifier_is_the_one_that_was_scored(bank, tmp_path, caplog):
    [scored] = evaluate(bank, dataset="plain", seeds=1).query("features != ''").itertuples()
    assert (scored.probe, scored.layer_search, scored.refit) == ("linear", "upper", True)
    assert train(bank, out=tmp_path, dataset="plain")["layers"].item() == "2-3"
    score = predict(tmp_path, bank, dataset="plain", where={"split": "test"}).attrs["score"]
    assert (score["n"], score["accuracy"]) == (scored.n, pytest.approx(scored.accuracy))
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("options", [{}, {"dataset": "idioms"}, {"group": "word"}])
def test_train_learns_from_test_rows_only_when_told_to(bank, tmp_path, options):
    options = {"dataset": "plain", "layers": [1], "out": tmp_path} | options
    for split, rows in ((None, 54), ("all", 72)):
        train(bank, split=split, **options)
        assert len(training_record(tmp_path)["sentence_hashes"].split()) == rows


def test_the_upper_layers_are_averaged_as_if_they_were_named(bank):
    options = {"dataset": "idioms", "features": "contextual", "seeds": 1}
    upper, named = evaluate(bank, **options), evaluate(bank, layers="2-3", **options)
    assert named["layer_search"][1] == "average"
    assert upper["accuracy"][1] == named["accuracy"][1]


def test_layers_as_text_mean_what_they_do_on_the_command_line(bank):
    with pytest.raises(LayerbankError, match="12"):
        evaluate(bank, dataset="plain", layers="12")


def test_majority_is_the_best_class_on_the_scored_rows_where_groups_have_one_label(bank):
    table = evaluate(bank, dataset="plain", label="side", group="word", **QUICK)
    assert list(table["probe"]) == ["majority", "linear"]
    assert table["accuracy"][0] == pytest.approx(5 / 9)


def test_lookup_is_the_commonest_sense_where_test_rows_share_their_group(bank, tmp_path):
    options = {"dataset": "plain", "label": "sense", "group": "word", "split": "random"}
    table = evaluate(bank, out=tmp_path, **options, **QUICK).set_index("probe")
    assert table["accuracy"]["lookup"] == pytest.approx(0.75)
    assert table["accuracy"]["majority"] == pytest.approx(0.75 / 9)
    assert set(results.load(tmp_path, "classify_tests")["groups"]) == {9}
    [finding] = section.section(tmp_path).findings
    assert "0.750 for lookup" in finding and "not shown to beat each baseline" in finding


def test_a_column_named_idiom_and_the_same_column_as_a_group_give_one_test(
    labelled, tiny_bert, tmp_path
):
    table = labelled[["sentence", "length", "idiom"]]
    extract(table, tmp_path / "a", [tiny_bert], **LIGHT)
    extract(table.rename(columns={"idiom": "item"}), tmp_path / "b", [tiny_bert], **LIGHT)
    options = QUICK | {"label": "length", "split": "by-group", "features": "pooled"}
    evaluate(tmp_path / "a", out=tmp_path / "x", **options)
    evaluate(tmp_path / "b", out=tmp_path / "y", group="item", **options)
    tests = [
        results.load(tmp_path / out, "classify_tests")[["p_clustered", "groups"]] for out in "xy"
    ]
    pd.testing.assert_frame_equal(*tests)


def test_arbitrary_labels_of_prompts_cannot_be_learnt(labelled, tiny_gpt2, tmp_path):
    prompts = np.arange(200) // 5
    table = pd.DataFrame({"prompt": labelled["sentence"].to_numpy()[prompts]})
    table["sentence"] = [f"the {row}" for row in range(200)]
    table["label"] = np.random.default_rng(0).permutation(["a", "b"] * 20)[prompts]
    extract(table, tmp_path / "s.zarr", [tiny_gpt2], context="prompt", **LIGHT)
    evaluate(tmp_path / "s.zarr", out=tmp_path / "out", seeds=1)
    assert set(results.load(tmp_path / "out", "classify_tests")["groups"]) == {40}
    assert "not shown to beat" in section.section(tmp_path / "out").findings[0]


def test_one_reply_after_many_prompts_is_many_items(labelled, tiny_gpt2, tmp_path, caplog):
    table = labelled[["sentence", "length", "part"]].rename(
        columns={"sentence": "prompt", "part": "split"}
    )
    extract(
        table.assign(sentence="yes"), tmp_path / "s.zarr", [tiny_gpt2], context="prompt", **LIGHT
    )
    evaluate(tmp_path / "s.zarr", out=tmp_path / "out", label="length", split="random", **QUICK)
    assert set(results.load(tmp_path / "out", "classify_tests")["groups"]) == {72}
    train(tmp_path / "s.zarr", out=tmp_path / "saved", label="length")
    predict(tmp_path / "saved", tmp_path / "s.zarr", where={"split": "test"})
    assert "training rows" not in caplog.text and "trained on" not in caplog.text
    predict(tmp_path / "saved", tmp_path / "s.zarr")
    assert "54 of the 72 scored rows" in caplog.text


def test_a_view_serves_as_a_store(bank, tmp_path):
    view = bank.view(dataset="plain", where={"split": ["train", "test"]})
    expected = evaluate(bank, dataset="plain", where={"split": ["train", "test"]}, **QUICK)
    assert list(evaluate(view, **QUICK)["accuracy"]) == list(expected["accuracy"])
    train(view, out=tmp_path)
    assert len(predict(tmp_path, view)) == 54


def test_a_view_of_another_text_is_refused(tiny_bert, tmp_path):
    extract("idioms", tmp_path / "s.zarr", [tiny_bert], **LIGHT)
    with pytest.raises(LayerbankError, match="this view is of 'paraphrase'"):
        evaluate(layerbank.open(tmp_path / "s.zarr").view(column="paraphrase"), label="target")


def test_idioms_can_be_the_label(bank, tmp_path):
    options = {"dataset": "idioms", "label": "idiom", "features": "pooled", "layers": [1]}
    table = evaluate(bank, split="random", seeds=1, **options)
    assert list(table["probe"]) == ["majority", "linear"]
    train(bank, out=tmp_path, **options)
    assert predict(tmp_path, bank, dataset="idioms").filter(like="p_").shape == (72, 6)


def test_a_runs_warnings_are_recorded_for_the_report(bank, tmp_path):
    evaluate(bank, out=tmp_path, dataset="plain", where={"split": ["train", "dev"]}, **QUICK)
    [warning] = results.runs(tmp_path, "classify")[0]["warnings"]
    assert "dev rows are used as the test rows" in warning


def test_ridge_fits_noisy_numbers_on_vectors_that_all_point_one_way():
    generator = np.random.default_rng(0)
    signal = generator.normal(size=(1500, 30))
    numbers = signal[:, :9].sum(axis=1) / 3 + 2 * generator.normal(size=1500)
    signal[:, -3:] *= 100  # as in GPT-2's last layer
    inputs = unit_rows([(signal + 10_000).astype(np.float32)])
    table = pd.DataFrame({"sentence": np.arange(1500).astype(str), "part": ["train", "test"] * 750})
    [split] = make_splits(table, None, "column:part", "", 1)
    [fit] = fit_ridge_folds(inputs, Problem(numbers, Numbers(), [split], refit=True))
    standard = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    reference = RidgeCV(np.logspace(-2, 6, 17)).fit(standard[::2], numbers[::2])
    expected = reference.score(standard[1::2], numbers[1::2])
    assert expected > 0.05
    assert r2_score(numbers[1::2], fit.outputs[:, 0]) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --label region", "'NA', which may be a class or a missing value"),
        ("train --label region", "'NA', which may be a class or a missing value"),
        ("evaluate --label side --label word", "--label takes one value"),
        ("train --label=side --label=word", "--label takes one value"),
        ("train --probe means --probe linear", "--probe takes one value"),
        ("train --probe mlp --numeric", "does not work with --numeric"),
    ],
)
def test_what_is_ambiguous_is_refused(bank, tmp_path, arguments, message):
    done = stores.cli(
        "classify", *arguments.split(), bank.location, "--dataset", "plain", "-o", tmp_path
    )
    assert done.exit_code and message in " ".join(done.stderr.split())


@pytest.mark.parametrize("bos", [True, False])
def test_a_classifier_keeps_its_start_token_convention(labelled, tiny_gpt2, tmp_path, bos):
    table = labelled[["sentence", "label"]]
    extract(table, tmp_path / "old", [tiny_gpt2], bos=bos, **LIGHT)
    train(tmp_path / "old", out=tmp_path / "saved")
    extract(table[:9], tmp_path / "new", [tiny_gpt2], for_=tmp_path / "saved")
    expected = predict(tmp_path / "saved", tmp_path / "old")["p_literal"][:9]
    found = predict(tmp_path / "saved", tmp_path / "new")["p_literal"]
    np.testing.assert_allclose(found, expected, atol=5e-3)
    extract(table[:9], tmp_path / "other", [tiny_gpt2], bos=not bos, **LIGHT)
    with pytest.raises(LayerbankError, match="start token"):
        predict(tmp_path / "saved", tmp_path / "other")


@pytest.mark.parametrize("name", ["model", "model+chat", "run+random3"])
def test_for_accepts_the_right_one_of_two_folders_that_share_a_name(
    labelled, tiny_bert, tiny_bert_b, tmp_path, name
):
    table = labelled[["sentence", "label"]][:24]
    first = shutil.copytree(tiny_bert, tmp_path / "a" / name)
    second = shutil.copytree(tiny_bert_b, tmp_path / "b" / name)
    extract(table, tmp_path / "old", first, **LIGHT)
    label = extract(table, tmp_path / "old", second, **LIGHT)["model"].item()
    train(tmp_path / "old", out=tmp_path / "saved", model=label)
    extract(table, tmp_path / "new", second, for_=tmp_path / "saved")
    assert len(predict(tmp_path / "saved", tmp_path / "new")) == 24
    with pytest.raises(LayerbankError, match="different model"):
        extract(table, tmp_path / "new", first, for_=tmp_path / "saved")


@pytest.mark.parametrize(("speakers", "seeds"), [(100, 5), (101, 1)])
def test_over_a_hundred_folds_need_no_repeats(tmp_path, speakers, seeds):
    rows = {"sentence": stores.sentences(202), "label": ["a", "b"] * 101}
    rows["speaker"] = np.arange(202) // 2 % speakers
    stores.handmade(tmp_path / "s", rows, ["pooled"])
    table = evaluate(tmp_path / "s", group="speaker", layers=[1])
    assert set(table["seeds"].astype(int)) == {seeds}
