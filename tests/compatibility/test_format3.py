"""format3/ was written by release 1.2.0.

NEVER regenerate it: a failure here means that users' files break.
known.json has each dataset's first row from plain transformers calls and hooks, and each row's
nearest mean.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import layerbank

FROZEN = Path(__file__).with_name("format3")
KNOWN = json.loads((FROZEN / "known.json").read_text())
STORES = ["zarr", "store.h5"]


def assert_known(store, folder):
    bank = layerbank.open(store)
    view = bank.view("frozen+bos", "uses")
    words = pd.read_csv(
        layerbank.store.export(bank, folder / "words.csv", model="frozen+bos", dataset="uses")
    )
    found = {
        site: bank.view("frozen+bos", "uses", site=site).hidden(0)
        for site in ("hidden", "attention_out", "mlp_out", "heads", "neurons")
    }
    found |= {
        "attention": view.attention(0),
        "lens": view.lens(0)[:, 1:],
        "chances": view.guesses(0)["probability"],
        "attribution": view.attribution(0)[..., 1:],
        "corrected": words["corrected"][:4],
        "pair": bank.view("encoder+pair", "pair").hidden(0)[-1],
        "chat": bank.view("frozen+chat", "chat").hidden(0)[-1],
        "long": bank.view("frozen+bos+window7", "long").hidden(0)[-1],
        "hybrid": bank.view("hybrid", "hybrid").attention(0),
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, KNOWN[name], rtol=1e-3, atol=1e-3, err_msg=name)
    assert view.guesses(0)["token"].tolist() == KNOWN["guesses"]
    assert view.tokens(0) == view.tokens(1) and not np.allclose(
        view.hidden(0), view.hidden(1), atol=0.01
    )
    assert layerbank.store.verify(store).empty


@pytest.mark.parametrize("name", STORES)
def test_a_store_of_format_3_gives_its_known_values(name, tmp_path):
    assert_known(FROZEN / name, tmp_path)


@pytest.mark.parametrize("name", STORES)
def test_a_store_of_format_3_can_be_added_to(name, tmp_path, tiny_bert):
    store = (shutil.copy if "." in name else shutil.copytree)(FROZEN / name, tmp_path / name)
    assert layerbank.extract.extract(f"{store}#uses", store, tiny_bert)["texts"].item() == 10
    assert_known(store, tmp_path)


def test_a_classifier_of_version_3_gives_its_known_classes():
    assert json.loads((FROZEN / "means" / "classifier.json").read_bytes())["version"] == 3
    predictions = layerbank.classify.predict(FROZEN / "means", FROZEN / "zarr", dataset="uses")
    assert predictions["predicted"].tolist() == KNOWN["means"]
