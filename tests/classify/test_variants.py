"""--numeric, --balance, --refit, --ensemble and content pooling, from the store to the tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.preprocessing import normalize

import layerbank
from layerbank import results
from layerbank.classify import evaluate, predict, train
from layerbank.classify.features import FeatureSet
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from layerbank.report import report
from layerbank.results.saved import read

QUICK = {"layers": [1], "features": "pooled", "split": "column:part"}


@pytest.fixture(scope="module")
def table(labelled):
    scores = (labelled["sentence"].str.len() / 8).astype(str)
    return labelled.assign(
        score=scores.mask(scores.index == 3, "NA"), comma=scores.str.replace(".", ",")
    )


@pytest.fixture(scope="module")
def bank(table, tiny_bert, tiny_gpt2, tmp_path_factory):
    location = tmp_path_factory.mktemp("variants") / "s.zarr"
    extract(table, location, [tiny_bert, tiny_gpt2], attention=False)
    return layerbank.open(location)


def test_numbers_are_scored_over_all_rows_beside_their_mean(bank, table, tiny_bert, tmp_path):
    options = QUICK | {"label": "score", "numeric": True}
    summary = evaluate(
        bank, out=tmp_path / "out", models=tiny_bert, group="idiom", seeds=1, **options
    )
    mean, lookup, linear = summary.to_dict("records")
    train(bank, out=tmp_path / "saved", model=tiny_bert, **options)
    lines = predict(tmp_path / "saved", bank, where={"part": "test"})
    pair = lines["actual"][1:].astype(float), lines["predicted"][1:]  # the first is NA
    expected = {
        "n": 17,
        "r2": r2_score(*pair),
        "pearson": stats.pearsonr(*pair)[0],
        "spearman": stats.spearmanr(*pair)[0],
    }
    assert lines.attrs["score"] == pytest.approx(expected)
    assert {name: linear[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert (mean["probe"], mean["r2"]) == ("mean", pytest.approx(0))
    means = table.query("part != 'test'").astype({"score": float}).groupby("idiom")["score"].mean()
    assert lookup["r2"] == pytest.approx(r2_score(pair[0], lines["idiom"][1:].map(means)))
    errors = (pair[0] - pair[1]).pow(2).groupby(lines["idiom"]).mean() ** 0.5
    groups = results.load(tmp_path / "out", "classify_groups").query("probe == 'linear'")
    np.testing.assert_allclose(groups["rmse"], errors, atol=1e-3)
    difference = results.load(tmp_path / "out", "classify_tests")["difference"][1]
    assert difference == pytest.approx(mean["r2"] - linear["r2"])
    assert "RMSE for each idiom" in report(tmp_path / "out").read_text(encoding="utf-8")


@pytest.mark.parametrize("probe", ["logistic", "mlp"])
def test_an_ensemble_is_the_mean_of_the_saved_classifiers(bank, tmp_path, probe):
    options = QUICK | {"balance": True, "refit": True}
    summary = evaluate(bank, out=tmp_path / "out", probes=probe, ensemble=True, seeds=1, **options)
    assert list(summary["model"].drop_duplicates()) == [*bank.models, "ensemble"]
    each = []
    for model in bank.models:
        train(bank, out=tmp_path / "saved", model=model, probe=probe, **options)
        each.append(
            predict(tmp_path / "saved", bank, where={"part": "test"}).filter(like="p_").to_numpy()
        )
    rows = results.load(tmp_path / "out", "classify_rows").query("model == 'ensemble'")
    np.testing.assert_allclose(rows["confidence"], np.mean(each, axis=0).max(axis=1), atol=1e-4)


def test_ensembles_of_other_models_are_kept_apart(
    labelled, tiny_bert, tiny_bert_b, tiny_gpt2, tmp_path
):
    extract(
        labelled[:24],
        tmp_path / "s.zarr",
        [tiny_bert, tiny_bert_b, tiny_gpt2],
        tokens=False,
        attention=False,
        masked=False,
    )
    options = QUICK | {"out": tmp_path / "out", "probes": "linear", "ensemble": True, "seeds": 1}
    for models in ([tiny_bert, tiny_gpt2], [tiny_bert, tiny_bert_b], [tiny_gpt2, tiny_bert]):
        evaluate(tmp_path / "s.zarr", models=models, **options)
    assert (results.load(tmp_path / "out", "classify")["model"] == "ensemble").sum() == 2


def test_a_fixed_penalty_gives_scikit_learns_ridge_and_a_system_of_its_own(
    bank, table, tiny_bert, tmp_path
):
    options = QUICK | {"label": "score", "numeric": True, "refit": True}
    inputs, scores = (
        normalize(bank.view(tiny_bert).pooled(1)),
        pd.to_numeric(table["score"], errors="coerce"),
    )
    seen, test = table["part"] != "test", (table["part"] == "test") & scores.notna()
    for penalty in (None, 0.02, 7):
        evaluate(bank, out=tmp_path / "out", models=tiny_bert, seeds=1, penalty=penalty, **options)
    rows = results.load(tmp_path / "out", "classify_rows").query("probe == 'linear'")
    assert list(rows["fixed_penalty"].unique()) == ["", "0.02", "7"]
    for penalty in (0.02, 7):
        expected = Ridge(penalty).fit(inputs[seen], scores[seen]).predict(inputs[test])
        own = rows[rows["fixed_penalty"] == str(penalty)]
        np.testing.assert_allclose(own["predicted_value"], expected, atol=1e-3)
    train(bank, out=tmp_path / "saved", model=tiny_bert, penalty=7, **options)
    np.testing.assert_allclose(
        predict(tmp_path / "saved", bank)["predicted"][test], expected, atol=1e-3
    )
    assert "penalty 0.02" in report(tmp_path / "out").read_text(encoding="utf-8")


def test_runs_with_other_switches_join_the_tables(bank, tiny_bert, tmp_path):
    options = QUICK | {"out": tmp_path, "models": tiny_bert, "probes": "svm", "seeds": 1}
    for switches in ({}, {"balance": True}, {}, {"refit": False}):
        evaluate(bank, **options, **switches)
    table = results.load(tmp_path, "classify").query("probe == 'svm'")
    assert list(zip(table["balance"], table["refit"], strict=True)) == [
        (False, True),
        (True, True),
        (False, False),
    ]
    assert len(list((tmp_path / ".folds").iterdir())) == 3


def test_a_causal_model_is_pooled_by_content_and_the_tables_say_so(
    bank, tiny_bert, tiny_gpt2, tmp_path
):
    view = bank.view(tiny_gpt2)
    [vectors] = FeatureSet.parse("pooled", view).read(view, 1)
    np.testing.assert_allclose(vectors[0], view.hidden(0, [1])[0, 1:].mean(axis=0), atol=2e-3)
    summary = evaluate(bank, probes=["linear", "svm"], seeds=1, **QUICK).query("features != ''")
    assert set(zip(summary["model"], summary["features"], strict=True)) == {
        (bank.view(tiny_bert).model, "pooled:mean"),
        (view.model, "pooled:content"),
    }
    train(bank, out=tmp_path, model=tiny_gpt2, **QUICK)
    assert read(tmp_path)[0].stored_features == ("content",) and len(predict(tmp_path, bank)) == 72
    with pytest.raises(LayerbankError, match="causal"):
        evaluate(bank, features="pooled:first")
    with pytest.raises(LayerbankError, match="causal"):
        train(bank, out=tmp_path, model=tiny_gpt2, features="pooled:first")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "score"}, "Add numeric=True"),
        ({"numeric": True}, "needs numbers .* has .*'literal'"),
        ({"numeric": True, "balance": True}, "only one"),
        ({"numeric": True, "probes": "logistic"}, "Use linear"),
        ({"penalty": 1, "probes": "mlp"}, "only for the linear probe"),
        ({"penalty": float("nan"), "probes": "linear"}, "between"),
        ({"ensemble": True}, "two or more models"),
        ({"features": "word"}, "needs per_word=True"),
    ],
)
def test_mistakes_are_named(bank, tiny_bert, options, message):
    with pytest.raises(LayerbankError, match=message):
        evaluate(bank, models=tiny_bert, **options)


def test_decimal_commas_score_as_decimal_points_do(bank, tiny_bert):
    options = {"models": tiny_bert, "numeric": True, "seeds": 1, **QUICK}
    kept = layerbank.open(bank).view(tiny_bert).table.query("score != 'NA'")["id"].tolist()
    points, commas = (
        evaluate(bank, label=label, **options | {"where": {"id": kept}})
        for label in ("score", "comma")
    )
    assert points["r2"].tolist() == commas["r2"].tolist()
