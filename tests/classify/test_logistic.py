import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from layerbank.classify.folds import Fold
from layerbank.classify.harness import fit_fold
from layerbank.classify.metrics import temperature_factor
from layerbank.classify.probes import LOGISTIC, PROBES, _logistic
from layerbank.classify.probes._logistic import PENALTIES
from tests.classify.problems import problem_of

FOLD = Fold(np.arange(150), np.arange(150, 300), np.arange(300, 400))


@pytest.mark.parametrize(("balance", "refit"), [(False, False), (True, True)])
@pytest.mark.parametrize(
    ("width", "classes"), [(12, 2), (12, 4), (200, 3)], ids=["binary", "tall", "wide"]
)
def test_it_equals_scikit_learns_search(width, classes, balance, refit):
    generator = np.random.default_rng(0)
    labels = generator.choice(classes, 400, p=softmax(-np.arange(classes) * 0.7))
    inputs = (
        generator.normal(size=(400, width))
        + 2 * generator.normal(size=(classes, width))[labels] / width**0.5
    )
    inputs = (inputs * 10 ** generator.uniform(-2, 3, width) + 5).astype(np.float32)
    inputs[:, 0] = 0.1
    fit = fit_fold(
        LOGISTIC, inputs, problem_of(labels, classes, balance=balance, refit=refit), FOLD, 0
    )

    def trained(penalty, rows):
        weights = "balanced" if balance else None
        plain = LogisticRegression(C=1 / penalty, tol=1e-10, max_iter=5000, class_weight=weights)
        return make_pipeline(StandardScaler(), plain).fit(inputs[rows].astype(float), labels[rows])

    def merit(model):
        pair = labels[FOLD.dev], model.predict(inputs[FOLD.dev])
        return f1_score(*pair, average="macro") if balance else accuracy_score(*pair)

    models = {penalty: trained(penalty, FOLD.train) for penalty in PENALTIES}
    chosen = models[fit.choice.settings["penalty"]]
    assert merit(chosen) >= max(map(merit, models.values())) - 0.01  # it stops once it overfits
    assert fit.choice.rank[0] == pytest.approx(merit(chosen))
    factor = temperature_factor(chosen.predict_log_proba(inputs[FOLD.dev]), labels[FOLD.dev])
    final = trained(fit.choice.settings["penalty"], np.arange(300)) if refit else chosen
    expected = softmax(factor * final.predict_log_proba(inputs[FOLD.test]), axis=1)
    np.testing.assert_allclose(fit.outputs, expected, atol=5e-3)


def test_a_sampled_hessian_finds_the_same_weights(monkeypatch):
    monkeypatch.setattr(_logistic, "_LEAST_SAMPLE", 200)
    generator = np.random.default_rng(0)
    labels = generator.choice(4, 1500, p=[0.6, 0.3, 0.09, 0.01])
    inputs = (
        generator.normal(size=(1500, 20)) + generator.normal(size=(4, 20))[labels] / 2
    ).astype("f4")
    fold = Fold(np.arange(1000), np.arange(1000, 1300), np.arange(1300, 1500))
    fit = fit_fold(LOGISTIC, inputs, problem_of(labels, 4), fold, 0)
    plain = make_pipeline(
        StandardScaler(),
        LogisticRegression(C=1 / fit.choice.settings["penalty"], tol=1e-10, max_iter=999),
    )
    scores = plain.fit(inputs[fold.train].astype(float), labels[fold.train]).decision_function(
        inputs
    )
    expected = softmax(
        temperature_factor(scores[fold.dev], labels[fold.dev]) * scores[fold.test], axis=1
    )
    np.testing.assert_allclose(fit.outputs, expected, atol=0.02)


@pytest.mark.parametrize("present", [[1], [0, 2]])
@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("name", ["logistic", "linear", "means", "mlp", "svm"])
def test_a_class_that_training_lacks_is_never_predicted(name, present, spread):
    generator = np.random.default_rng(0)
    labels = np.concatenate([generator.choice(present, 150), generator.integers(3, size=250)])
    inputs = (spread * (generator.normal(size=(400, 5)) + labels[:, None])).astype(np.float32)
    fit = fit_fold(PROBES[name], inputs, problem_of(labels, 3), FOLD, 0)
    assert np.isfinite(fit.outputs).all() and set(fit.outputs.argmax(axis=1)) <= set(present)
