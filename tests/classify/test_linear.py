import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import f1_score, mean_squared_error, r2_score
from sklearn.utils.class_weight import compute_sample_weight

from layerbank.classify import _ridge_folds
from layerbank.classify._ridge_folds import fit_ridge_folds
from layerbank.classify.harness import fit_fold
from layerbank.classify.inputs import unit_rows
from layerbank.classify.metrics import temperature_factor
from layerbank.classify.probes import LINEAR, ridge
from layerbank.classify.probes.ridge import penalties
from layerbank.classify.problem import Problem
from layerbank.classify.task import Numbers
from tests.classify.problems import make_splits, problem_of


def problem(rows, width, classes, split, seeds=1):
    generator = np.random.default_rng(rows)
    labels = generator.integers(classes, size=rows)
    vectors = (
        generator.normal(size=(rows, width))
        + generator.normal(size=(classes, width))[labels] / 2
        + 1
    )
    vectors[-1] = vectors[0]
    idioms = np.arange(rows) % 6
    table = pd.DataFrame(
        {
            "sentence": np.arange(rows).astype(str),
            "idiom": idioms.astype(str),
            "lemmas": [f"verb{idiom // 2} noun{idiom}" for idiom in idioms],
            "part": np.array(["train", "train", "train", "dev", "test"])[np.arange(rows) % 5],
        }
    )
    inputs = unit_rows([vectors.astype(np.float32)])
    return inputs, labels, make_splits(table, labels, split, "idiom", seeds)


@pytest.mark.parametrize(
    ("rows", "width", "classes", "split"),
    [
        *((60, 90, 2, split) for split in ("zero-shot", "column:part")),  # the dual form
        (72, 60, 3, "random"),  # the same, at its limit
        (90, 60, 3, "by-group"),  # the primal form, with few rows dropped
        *((300, 8, 4, split) for split in ("zero-shot", "column:part")),  # and with many
    ],
)
@pytest.mark.parametrize("few_folds", [10, 0], ids=["rotated for each fold", "rotated once"])
def test_every_fold_equals_scikit_learns_ridge(rows, width, classes, split, few_folds, monkeypatch):
    monkeypatch.setattr(_ridge_folds, "_FEW_FOLDS", few_folds)
    monkeypatch.setattr(ridge, "_BLOCK_ROWS", 50)
    monkeypatch.setattr(_ridge_folds, "_SMALL_VALUES", 4000)
    monkeypatch.setattr(_ridge_folds, "_BLOCK_VALUES", 10_000)
    inputs, labels, splits = problem(rows, width, classes, split, seeds=2)
    fits = fit_ridge_folds(inputs, problem_of(labels, classes, splits))
    folds = [(each, each[index]) for each in splits for index in range(len(each))]
    inputs, wanted = inputs.astype(float), np.eye(classes)[labels]
    for fit, (each, fold) in zip(fits, folds, strict=True):
        grid = penalties(inputs, each.train)
        models = [
            Ridge(alpha=penalty).fit(inputs[fold.train], wanted[fold.train]) for penalty in grid
        ]
        best = min(
            models,
            key=lambda one: mean_squared_error(wanted[fold.dev], one.predict(inputs[fold.dev])),
        )
        assert fit.choice.settings["penalty"] == best.alpha
        factor = temperature_factor(best.predict(inputs[fold.dev]), labels[fold.dev])
        expected = softmax(factor * best.predict(inputs[fold.test]), axis=1)
        np.testing.assert_allclose(fit.outputs, expected, atol=1e-4)
        classifier = RidgeClassifier(alpha=fit.choice.settings["penalty"]).fit(
            inputs[fold.train], labels[fold.train]
        )
        np.testing.assert_array_equal(fit.outputs.argmax(1), classifier.predict(inputs[fold.test]))


def test_probabilities_are_calibrated_and_shuffled_labels_teach_nothing():
    inputs, labels, [split] = problem(6000, 10, 2, "by-group")
    fits = fit_ridge_folds(inputs, problem_of(labels, 2, [split]))
    truth = labels[np.concatenate(split.tests)]
    probability = np.concatenate([fit.outputs[:, 1] for fit in fits])
    for low in (0, 0.25, 0.5, 0.75):
        band = (probability >= low) & (probability < low + 0.25)
        assert truth[band].mean() == pytest.approx(
            probability[band].mean(), abs=0.06
        )  # 3.5 standard errors
    assert np.mean((probability > 0.5) == truth) > 0.75
    assert np.mean(
        np.concatenate([fit.shuffled.argmax(1) for fit in fits]) == truth
    ) == pytest.approx(0.5, abs=0.12)


def test_a_few_development_rows_that_are_all_right_do_not_give_certainty():
    scores = np.array([[1.0, 0], [0, 1]] * 4)
    probability = softmax(temperature_factor(scores, np.array([0, 1] * 4)) * scores[0])[0]
    assert probability == pytest.approx(9 / 10, abs=1e-3)  # Laplace's rule of succession


@pytest.mark.parametrize("scale", [1e-9, 1, 1e5])
@pytest.mark.parametrize("signal", [-1, 0.3, 50])
def test_the_calibration_minimises_cross_entropy_at_any_scale(scale, signal):
    generator = np.random.default_rng(0)
    truth = np.eye(3)[generator.integers(3, size=200)]
    scores = scale * (generator.normal(size=(200, 3)) + signal * truth)

    def loss(factor):
        return -np.vdot((truth * 200 + 1) / 203, log_softmax(factor * scores, axis=1))

    found = temperature_factor(scores, truth.argmax(1))
    assert found > 0
    assert loss(found) <= min(map(loss, np.geomspace(1e-3, 1e3, 200) / scale)) * (1 + 1e-5)


@pytest.mark.parametrize(("refit", "few_folds"), [(False, 10), (True, 10), (True, 0)])
def test_the_short_cut_gives_what_the_estimator_does(refit, few_folds, monkeypatch):
    monkeypatch.setattr(_ridge_folds, "_FEW_FOLDS", few_folds)
    inputs, labels, [split] = problem(90, 60, 3, "by-group")
    task = problem_of(labels, 3, [split], refit=refit, penalty=0.3)
    for number, fit in enumerate(fit_ridge_folds(inputs, task)):
        alone = fit_fold(LINEAR, inputs, task, split[number], 0)
        np.testing.assert_allclose(fit.outputs, alone.outputs, atol=1e-4)


def test_identical_rows_predict_the_training_majority():
    _, labels, [split] = problem(30, 40, 2, "by-group")
    labels[:] = np.arange(30) >= 6
    for fit in fit_ridge_folds(
        np.full((30, 40), 0.158, np.float32), problem_of(labels, 2, [split])
    ):
        assert (fit.outputs.argmax(1) == 1).all()


@pytest.mark.parametrize(
    ("kind", "refit"), [("plain", True), ("balanced", True), ("numeric", False)]
)
@pytest.mark.parametrize(("rows", "width"), [(60, 90), (150, 20)], ids=["dual", "primal"])
def test_balance_refit_and_numbers_equal_scikit_learns_ridge(rows, width, kind, refit):
    inputs, labels, [split] = problem(rows, width, 3, "zero-shot")
    labels = inputs[:, 0] * 9.0 + labels + 100 if kind == "numeric" else labels // 2
    balance = kind == "balanced"
    settings = {"keep_weights": True, "balance": balance, "refit": refit}
    task = (
        Problem(labels, Numbers(), [split], **settings)
        if kind == "numeric"
        else problem_of(labels, 2, [split], **settings)
    )
    wanted = labels[:, None] if kind == "numeric" else np.eye(2)[labels]

    scaled = inputs.astype(float)
    if kind == "numeric":
        scaled /= scaled.std(axis=0) * np.sqrt(width)

    def scores(penalty, train, scored):
        weights = compute_sample_weight("balanced", labels[train]) if balance else None
        model = Ridge(alpha=penalty).fit(scaled[train], wanted[train], weights)
        return model.predict(scaled[scored]).reshape(len(scored), -1)

    for index, fit in enumerate(fit_ridge_folds(inputs, task)):
        fold = split[index]
        dev = scores(fit.choice.settings["penalty"], fold.train, fold.dev)
        expected = scores(
            fit.choice.settings["penalty"],
            np.r_[fold.train, fold.dev] if refit else fold.train,
            fold.test,
        )
        weight, bias = fit.trained.weights["output"]
        saved = inputs[fold.test] @ weight.T + bias
        if kind == "numeric":
            assert fit.choice.score == pytest.approx(r2_score(labels[fold.dev], dev), abs=1e-5)
        else:
            expected = softmax(temperature_factor(dev, labels[fold.dev]) * expected, axis=1)
            saved = softmax(saved, axis=1)
        np.testing.assert_allclose(fit.outputs, expected, atol=1e-4)
        np.testing.assert_allclose(saved, expected, atol=1e-4)
        if balance:
            each = [
                scores(one, fold.train, fold.dev).argmax(1) for one in penalties(inputs, fold.train)
            ]
            best = max(f1_score(labels[fold.dev], one, average="macro") for one in each)
            assert fit.choice.rank[0] == pytest.approx(best)
