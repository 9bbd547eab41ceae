"""The view of neurons and derived features in a browser."""

import numpy as np
import pytest
from playwright.sync_api import expect

import layerbank
from layerbank.explore._server import serving
from tests import stores
from tests.explore.browser import boxes, click, press, settled, texts, visit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def neurons(causal):
    return causal.store.view("tiny-gpt2", "main", site="neurons")


def numbers(page, selector):
    return list(map(float, texts(page, selector)))


def strongest_tokens(view, layer, dimension):
    """(value, row, position) of the 20 largest, by a plain loop over the rows."""
    found = []
    for row in np.flatnonzero(view.valid):
        values = view.hidden(row, [layer])[0, :, dimension]
        found += [(values[at], row, at) for at in np.flatnonzero(~view.special(row))]
    return sorted(found, key=lambda token: -token[0])[:20]


def test_a_clicked_token_lists_its_most_active_neurons(page, neurons):
    visit(page, "view=features&model=tiny-gpt2&layer=2")
    assert texts(page, ".sentence") == [neurons.table["sentence"][0]]
    click(page, ".word:text-is('hit')")
    values = neurons.hidden(0, [2])[0, neurons.tokens(0).index("Ġhit")]
    best = np.argsort(-values, kind="stable")[:12]
    assert texts(page, "h2") == ["Most active neurons at “hit” · layer 2"]
    assert texts(page, ".dimension") == [f"#{dimension}" for dimension in best]
    np.testing.assert_allclose(numbers(page, ".active .number"), values[best], rtol=5e-3)


def test_a_chosen_neuron_shades_the_text_and_each_example_opens_its_row(page, neurons):
    visit(page, "view=features&model=tiny-gpt2&layer=2")
    dimension = int(texts(page, ".dimension")[1][1:])
    click(page, ".active button >> nth=1")
    values = neurons.hidden(0, [2])[0, ~neurons.special(0), dimension]
    warmth = """words => words.map(word => {
      const [red, , blue] = word.style.backgroundColor.match(/\\d+/g);
      return red - blue;
    })"""
    by_value = np.array(page.locator(".word").evaluate_all(warmth))[values.argsort()]
    assert (np.diff(by_value) >= -1).all() and len(set(by_value)) > 5
    expected = strongest_tokens(neurons, 2, dimension)
    shown = numbers(page, ".examples .number")
    np.testing.assert_allclose(shown, [value for value, _, _ in expected], rtol=5e-3)
    before = boxes(page, ".examples a")
    for rank in (0, 3):
        page.locator(".examples a").nth(rank).click()
        expect(page.locator(".examples a").nth(rank)).to_have_attribute("aria-current", "true")
        _, row, position = expected[rank]
        assert f"row={row}&" in page.url and f"position={position}" in page.url
        assert float(texts(page, ".reading")[0].rpartition(" ")[2]) == shown[rank]
        assert boxes(page, ".examples a") == before


def test_a_neuron_is_chosen_by_its_number_and_belongs_to_its_layer(page):
    visit(page, "view=features&model=tiny-gpt2&layer=2")
    page.fill("#dimension", "7")
    assert texts(settled(page), "h2")[1] == "Strongest examples of neuron 7"
    press(page, "#layer", "ArrowRight")
    assert texts(page, ".examples") == [] and page.input_value("#dimension") == ""
    page.fill("#dimension", "100000")
    assert "no dimension 100000" in texts(settled(page), ".message")[0]


def test_each_part_of_a_split_character_can_be_chosen_and_two_panes_share_a_scale(page):
    visit(page, "view=features&model=tiny-gpt2&layer=2&feature=neurons:2:7&row=3&row2=0")
    assert texts(page, ".word")[:3] == ["二 1/3", "二 2/3", "二 3/3"]
    click(page, ".word >> nth=1")
    assert "“二 2/3”" in texts(page, "h2")[0]
    first, second = texts(page, ".row .scale")
    assert first == second


def test_a_sparse_derived_site_lists_only_its_active_features(page, tmp_path):
    def two_largest(vectors, layer):
        return np.where(vectors >= np.sort(vectors)[:, [-2]], abs(vectors), 0)

    store = tmp_path / "sparse.zarr"
    stores.handmade(store, {"sentence": stores.sentences(8)})
    layerbank.store.derive(store, two_largest, name="mine", layers=[1])
    view = layerbank.open(store).view(site="mine")
    values = two_largest(layerbank.open(store).view().hidden(0, [1])[0], 1)[1]
    with serving(store, 0) as address:
        page.goto(f"{address}#view=features")
        assert texts(settled(page), ".dimension") == [f"#{at}" for at in np.argsort(-values)[:2]]
        click(page, ".active button >> nth=0")
        assert texts(page, "h2")[1] == f"Strongest examples of feature {values.argmax()}"
        expected = [value for value, _, _ in strongest_tokens(view, 1, values.argmax()) if value]
        np.testing.assert_allclose(numbers(page, ".examples .number"), expected, rtol=5e-3)
        click(page, "label:has([value=map])")
        assert texts(page, "h2")[0].endswith("site mine, standardised")
