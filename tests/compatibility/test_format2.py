"""format2/ was written when format 2 was new.

NEVER regenerate it: a failure here means that users' files break.
known.json has the first row's values from plain transformers calls, and the classifier's
probabilities.
The table was written as Parquet despite its size, in groups of four rows.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import layerbank
from layerbank.store.places._index import read_index
from layerbank.store.places._location import Location
from tests import stores

FROZEN = Path(__file__).with_name("format2")
KNOWN = json.loads((FROZEN / "known.json").read_text())
STORES = {"zarr": "float16", "hdf5": "compact", "store.zip": "compact", "store.h5": "float16"}


def assert_known(store, dtype):
    for column in ("sentence", "foil"):
        view, known = layerbank.open(store).view("frozen+bos", "uses", column), KNOWN[column]
        hidden, tolerance = np.array(known["hidden"]), 2e-2 if dtype == "compact" else 2e-3
        assert stores.error(view.hidden(0), hidden) < tolerance
        assert stores.error(view.attention(0), np.array(known["attention"])) < tolerance
        assert view.tokens(0) == known["tokens"] and view.table[column][0] == known["text"]
        np.testing.assert_allclose(view.surprisal(0), [np.nan, *known["surprisal"]], atol=1e-3)
        np.testing.assert_allclose(view.pooled(1, "content")[0], hidden[1, 1:].mean(0), atol=2e-3)
    assert (len(view), view.layers, view.info.causal, view.info.bos) == (9, (0, 1), True, True)
    assert view.with_column("sentence").word_spans(0) == [(0, 3), (4, 11), (12, 13)]
    assert view.table["tags"][8] == '["DET", "NOUN", "PUNCT"]'
    assert layerbank.store.verify(store).empty


@pytest.mark.parametrize("name", STORES)
def test_a_store_of_format_2_gives_its_known_values(name):
    assert_known(FROZEN / name, STORES[name])
    index = read_index(Location.parse(FROZEN / name).files())
    assert index.keys and all(path.endswith(".parquet") for path in index.list("tables"))


@pytest.mark.parametrize("name", STORES)
def test_a_store_of_format_2_can_be_added_to(name, tmp_path, tiny_bert):
    store = (shutil.copy if "." in name else shutil.copytree)(FROZEN / name, tmp_path / name)
    assert layerbank.extract.extract(f"{store}#uses", store, tiny_bert)["texts"].item() == 18
    assert_known(store, STORES[name])


def test_a_classifier_of_version_2_gives_its_known_probabilities():
    assert json.loads((FROZEN / "logistic" / "classifier.json").read_bytes())["version"] == 2
    predictions = layerbank.classify.predict(FROZEN / "logistic", FROZEN / "zarr")
    np.testing.assert_allclose(predictions["p_NOUN"], KNOWN["logistic"], atol=1e-3)
