"""format1/ was written by release 1.0.0.

NEVER regenerate it: a failure here means that users' files break.
known.json has the first row's values from plain transformers calls, and each classifier's
probabilities.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import layerbank

FROZEN = Path(__file__).with_name("format1")
KNOWN = json.loads((FROZEN / "known.json").read_text())
STORES = ["zarr", "hdf5", "store.zip", "store.h5"]


def assert_known(store):
    view, hidden = layerbank.open(store).view("frozen", "uses"), np.array(KNOWN["hidden"])
    assert view.table.iloc[0][["id", "sentence", "spans", "label"]].tolist() == [
        "1",
        "He hit the roofs.",
        "3:6 11:16",
        "idiomatic",
    ]
    assert view.valid.tolist() == [True] * 8 + [False] and "hit" in view.skipped[8]
    assert (view.layers, view.info.width, view.info.heads, view.info.causal) == (
        (0, 1, 2),
        8,
        2,
        False,
    )
    assert (
        view.tokens(0) == KNOWN["tokens"]
        and list(map(list, view.token_spans(0))) == KNOWN["token_spans"]
    )
    for found, expected in [
        (view.hidden(0), hidden),
        (view.attention(0), KNOWN["attention"]),
        (view.pooled(1)[0], hidden[1].mean(0)),
        (view.pooled(1, "first")[0], hidden[1, 0]),
        (view.pooled(1, "last")[0], hidden[1, -1]),
        (view.padded(2, 9)[0], KNOWN["padded"]),
        *((view.targets(2, kind)[0], KNOWN[kind]) for kind in ("contextual", "static", "masked")),
    ]:
        np.testing.assert_allclose(found, expected, atol=2e-3)
    assert layerbank.store.verify(store).empty


@pytest.mark.parametrize("name", STORES)
def test_a_store_of_format_1_gives_its_known_values(name):
    assert_known(FROZEN / name)


@pytest.mark.parametrize("name", STORES)
def test_a_store_of_format_1_can_be_added_to(name, tmp_path, tiny_bert):
    store = (shutil.copy if "." in name else shutil.copytree)(FROZEN / name, tmp_path / name)
    assert (
        layerbank.extract.extract(f"{store}#uses", store, tiny_bert, on_bad_row="skip")[
            "texts"
        ].item()
        == 12
    )
    assert_known(store)


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_a_classifier_of_version_1_gives_its_known_probabilities(probe):
    predictions = layerbank.classify.predict(FROZEN / probe, FROZEN / "zarr")
    np.testing.assert_allclose(predictions["p_idiomatic"][:8], KNOWN[probe], atol=1e-3)
