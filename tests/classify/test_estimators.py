"""A user's own scikit-learn estimator as a probe."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import layerbank
from layerbank import results
from layerbank.classify import evaluate
from layerbank.errors import LayerbankError
from layerbank.report import report

OPTIONS = {"dataset": "uses", "features": "pooled", "layers": [2], "split": "column:part"}


@pytest.mark.parametrize("label", ["label", "length"])
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), LogisticRegression(C=0.1)),  # has a decision function
        RandomForestClassifier(7, random_state=1),  # has probabilities, and is iterable
        OutputCodeClassifier(KNeighborsClassifier(3), code_size=3, random_state=0),  # has neither
    ],
)
def test_a_classifier_predicts_as_it_does_alone(store, labelled, tmp_path, model, label):
    evaluate(store, out=tmp_path, probes=model, label=label, refit=True, seeds=1, **OPTIONS)
    assert not hasattr(model, "classes_")
    vectors = layerbank.open(store).view(dataset="uses").pooled(2)
    test = (labelled["part"] == "test").to_numpy()
    expected = clone(model).fit(vectors[~test], labelled[label][~test])
    rows = results.load(tmp_path, "classify_rows").query("features != ''")
    assert list(rows["predicted"]) == list(expected.predict(vectors[test]))


def test_a_regressor_stands_beside_a_named_probe_in_the_report(store, labelled, tmp_path):
    options = OPTIONS | {"label": "size", "numeric": True, "refit": True, "seeds": 1}
    table = evaluate(store, out=tmp_path, probes=["linear", Ridge(alpha=3)], **options)
    assert list(table["probe"])[-2:] == ["linear", "Ridge(alpha=3)"]
    vectors = layerbank.open(store).view(dataset="uses").pooled(2)
    test = (labelled["part"] == "test").to_numpy()
    alone = Ridge(alpha=3).fit(vectors[~test], labelled["size"][~test])
    assert table["r2"].iloc[-1] == pytest.approx(
        alone.score(vectors[test], labelled["size"][test]), abs=1e-4
    )
    assert "Ridge(alpha=3)" in report(tmp_path).read_text(encoding="utf-8")


def test_an_unseeded_estimator_draws_from_each_seed_and_repeats(store):
    first, again = (
        evaluate(store, probes=[RandomForestClassifier(1)], seeds=4, **OPTIONS) for _ in range(2)
    )
    assert first["std"].iloc[-1] > 0
    np.testing.assert_array_equal(first["accuracy"], again["accuracy"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probes": [StandardScaler()]}, "classifier or regressor"),
        ({"probes": [SVC]}, "classifier or regressor"),
        ({"probes": 3}, "classifier or regressor"),
        ({"probes": [Ridge()]}, "Add numeric=True"),
        ({"probes": [SVC()], "numeric": True}, "does not work with numeric=True"),
        ({"probes": [SVC(), SVC()]}, "print alike"),
        ({"probes": [SVC(decision_function_shape="ovo")]}, "pairs of classes"),
        ({"probes": [KNeighborsClassifier()], "balance": True}, "takes no sample_weight"),
    ],
)
def test_mistakes_are_named(store, options, message):
    with pytest.raises(LayerbankError, match=message):
        evaluate(store, **OPTIONS | options)
