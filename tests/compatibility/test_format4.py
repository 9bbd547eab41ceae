"""format4/ was written by release 2.0.0.

NEVER regenerate it: a failure here means that users' files break.
known.json has first rows from plain transformers calls, each row's nearest mean at the site
`large`, and the probabilities of the classifier of pairs.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import layerbank

FROZEN = Path(__file__).with_name("format4")
KNOWN = json.loads((FROZEN / "known.json").read_text())
STORES = ["zarr", "store.h5", "store.zip"]
MODEL = "checkpoint-500"


def large(vectors, layer):
    return (vectors - 1).clip(0)


def assert_close(found, known):
    np.testing.assert_allclose(found, known, rtol=2e-3, atol=3e-3)


def assert_known(store):
    bank = layerbank.open(store)
    pairs = bank.view(MODEL, "pairs")
    assert pairs.info.step == 500
    assert_close(pairs.hidden(0)[2], KNOWN["hidden"])
    assert_close(pairs.with_column("sentence_2").targets(2)[0, 0], KNOWN["second_target"])

    sparse = bank.view(MODEL, "pairs", site="large")
    assert_close(sparse.hidden(0, [2])[0], large(np.array(KNOWN["hidden"]), 2))
    squares = bank.view(MODEL, "pairs", "sentence_2", site="squares")
    assert_close(squares.targets(2)[0, 0], np.square(KNOWN["second_target"][:3]))

    choices = [bank.view(MODEL, "quiz", column) for column in ("sentence", "foil", "foil_2")]
    assert_close([np.nansum(view.surprisal(0)) for view in choices], KNOWN["bits"])
    chance = layerbank.analyze.preference(choices[0])["chance"].item()
    assert chance == pytest.approx((1 / 3 + 1 / 2) / 2)

    words = bank.view(MODEL, "words")
    assert json.loads(words.table["time"].item()) == ["310", "340"]
    assert_close(words.attention(0), KNOWN["attention"])
    assert layerbank.store.verify(store).empty


@pytest.mark.parametrize("name", STORES)
def test_a_store_of_format_4_gives_its_known_values(name):
    assert_known(FROZEN / name)


@pytest.mark.parametrize("name", STORES)
def test_a_store_of_format_4_can_be_added_to(name, tmp_path, tiny_bert):
    store = (shutil.copy if "." in name else shutil.copytree)(FROZEN / name, tmp_path / name)
    assert layerbank.extract.extract(f"{store}#pairs", store, tiny_bert)["texts"].item() >= 20
    # The function is known again by its fingerprint.
    layerbank.store.derive(store, large, name="large", layers=[2], model=MODEL, dataset="words")
    assert_known(store)


def test_classifiers_of_version_4_give_their_known_predictions():
    predicted = {}
    for name in ("means", "pair"):
        assert json.loads((FROZEN / name / "classifier.json").read_bytes())["version"] == 4
        predicted[name] = layerbank.classify.predict(
            FROZEN / name, FROZEN / "zarr", dataset="pairs"
        )
    assert predicted["means"]["predicted"].tolist() == KNOWN["means"]
    np.testing.assert_allclose(predicted["pair"]["p_T"], KNOWN["pair"], atol=1e-4)
