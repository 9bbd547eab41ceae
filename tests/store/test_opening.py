"""A view serves wherever a store does, and the defaults follow its model."""

import inspect
import shutil

import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank.errors import LayerbankError
from layerbank.store import export, info, open_view, open_views, remove, verify
from tests import stores

ROWS = {"sentence": ["the cat sat", "a hot roof", "cold feet", "ice"], "kind": list("abab")}
FEATURES = ("hidden", "pooled", "surprisal", "neurons", "neurons_pooled")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """An open store with two causal models, and the values of both."""
    path = tmp_path_factory.mktemp("opening") / "store"
    stores.handmade(path, ROWS, FEATURES, causal=True, chat=True)
    values = stores.handmade(path, ROWS, FEATURES, causal=True)
    return layerbank.open(path), values


def test_a_view_keeps_its_model_site_and_rows(made):
    store, _ = made
    view = store.view("org/toy", site="neurons").take([3, 2, 1])
    assert len(open_views(store)) == 2 and open_views(view) == [view]
    narrowed = open_view(view, "org/toy", "made", where={"kind": "b"})
    assert (narrowed.site, narrowed.rows.tolist()) == ("neurons", [3, 1])
    moved = open_view(view, site="hidden")
    assert (moved.info.width, moved.rows.tolist()) == (6, [3, 2, 1])
    for choice in ({"model": "org/toy+chat"}, {"dataset": "other"}):
        with pytest.raises(LayerbankError, match="The view is of"):
            open_view(view, **choice)


@pytest.mark.parametrize("wrong", [3, None, pd.DataFrame(), b"store"])
def test_a_wrong_type_of_store_is_our_error(wrong):
    for call in (layerbank.open, layerbank.store.info, layerbank.store.verify, open_views):
        with pytest.raises(LayerbankError, match="a path"):
            call(wrong)


def test_an_export_of_a_view_has_its_rows_and_site(made, tmp_path):
    store, values = made
    view = store.view("org/toy", site="neurons").take([2, 0])
    expected = [values[text]["neurons_pooled"][0, 2, 0] for text in ("cold feet", "the cat sat")]
    exported = np.load(export(view, tmp_path / "a.npy", pooling="last"))
    np.testing.assert_array_equal(exported, [expected])


def test_a_causal_model_is_pooled_without_its_first_token_and_never_by_it(made, tmp_path):
    store, values = made
    view = store.view("org/toy").take([0, 1])
    expected = [
        values[text]["hidden"][1, 1:].astype(float).mean(0) for text in ROWS["sentence"][:2]
    ]
    np.testing.assert_allclose(view.pooled(1), expected, atol=1e-6)
    np.testing.assert_allclose(np.load(export(view, tmp_path / "a.npy"))[1], expected, atol=1e-6)
    with pytest.raises(LayerbankError, match="is a causal model"):
        view.pooled(1, "first")
    with pytest.raises(LayerbankError, match="is a causal model"):
        export(view, tmp_path / "b.npy", pooling="first")


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_an_export_replaces_an_earlier_export_but_no_other_table(made, tmp_path, ending):
    view = made[0].view("org/toy")
    for _ in range(2):
        export(view, tmp_path / f"mine.{ending}", feature="surprisal")
    result = tmp_path / f"words.{ending}"
    getattr(pd.DataFrame({"model": ["toy"], "layer": [1]}), f"to_{ending}")(result, index=False)
    before = result.read_bytes()
    with pytest.raises(LayerbankError, match="holds another table"):
        export(view, result, feature="surprisal")
    assert result.read_bytes() == before


def test_info_and_verify_of_a_view_cover_its_model_site_and_rows(made, tmp_path):
    path = shutil.copytree(made[0].location, tmp_path / "store")
    stores.handmade(path, {"sentence": ["a later text"]}, name="later", causal=True)
    newest = max(path.glob("segments/*"))
    next(newest.glob("hidden/c.*")).write_bytes(b"damaged")
    view = layerbank.open(path).view("org/toy", "made", site="neurons").take([0, 1])
    assert verify(view).empty and len(verify(path)) == 1
    found = info(view)
    assert [model["label"] for model in found["models"]] == ["org/toy"]
    present = {row["feature"]: row["present"] for row in found["features"]}
    assert present == {"neurons": 2, "neurons_pooled": 2, "surprisal": 2}
    with pytest.raises(LayerbankError, match=r"pass view\.store"):
        remove(view, datasets=["made"])


def test_a_wrong_type_of_layer_row_or_name_is_our_error(made):
    view = made[0].view("org/toy")
    for call in [
        lambda: view.pooled("1"),
        lambda: view.pooled(1, ["mean"]),
        lambda: view.hidden("0"),
        lambda: view.tokens(0.5),
        lambda: view.batches(1, 8, part=3),
        lambda: view.batches(1, 8, seed=None),
        lambda: made[0].view(dataset=["made"]),
        lambda: remove(made[0], datasets=3),
    ]:
        with pytest.raises(LayerbankError):
            call()


def test_a_message_names_an_option_as_the_caller_would_type_it(made, tmp_path):
    with pytest.raises(LayerbankError, match="Choose with model=: org/toy"):
        made[0].view()
    result = stores.cli("store", "export", made[0].location, "-o", tmp_path / "a.npy")
    assert "Choose with -m: org/toy" in result.stderr


def test_python_takes_layers_and_conditions_as_the_command_line_does(made, tmp_path):
    path = export(made[0], tmp_path / "a.npy", model="org/toy", layers="0-1", where="kind=a")
    assert np.load(path).shape == (2, 2, 6)
    assert made[0].view("org/toy", where="kind=b").rows.tolist() == [1, 3]


@pytest.mark.parametrize("name", ["extract", "store copy", "store export", "store remove"])
def test_a_command_has_its_functions_options_and_defaults(name):
    from layerbank.cli import main

    *group, last = name.split()
    command = (
        main.get_command(None, group[0]).commands[last] if group else main.get_command(None, last)
    )
    function = getattr(getattr(layerbank, (group or [last])[0]), last)
    parameters = inspect.signature(function).parameters
    assert {option.name for option in command.params} == set(parameters)
    for option in command.params:
        if parameters[option.name].default not in (None, (), inspect.Parameter.empty):
            assert option.default == parameters[option.name].default
