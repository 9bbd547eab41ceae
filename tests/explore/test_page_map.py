"""The map and the neighbours in a browser."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import scale

from layerbank.explore import _map
from tests.explore.browser import (
    assert_shown,
    boxes,
    click,
    press,
    settled,
    texts,
    visit,
)
from tests.explore.test_server import ask

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("standardised", [False, True])
def test_a_words_neighbours_are_the_closest_of_the_pages_words(page, view, standardised):
    rows = np.flatnonzero(view.valid)
    words = [(i, span) for i in rows for span in ask(page.url, "row", row=i)["words"]]
    states = {i: (view.hidden(i, [3])[0], np.array(view.token_spans(i))) for i in rows}
    members = [
        states[i][0][(states[i][1][:, 0] < stop) & (states[i][1][:, 1] > start)]
        for i, (start, stop) in words
    ]
    words = [word for word, tokens in zip(words, members, strict=True) if len(tokens)]
    vectors = np.array([tokens.mean(axis=0) for tokens in members if len(tokens)], float)
    cosines = cosine_similarity(scale(vectors) if standardised else vectors)[6]
    best = np.argsort(-cosines)[1:11]
    visit(page, "view=surprisal&layer=2")
    click(page, ".word:text-is('beans')")
    press(page, "#layer", "ArrowRight")
    page.set_checked("[name=scale]", standardised)
    assert_shown(settled(page), ".neighbours .number", cosines[best])
    found = [view.table["sentence"][i][slice(*span)] for i, span in (words[at] for at in best)]
    assert texts(page, ".found") == found
    page.locator(".neighbours a").first.click()
    expect(page.locator(".sentence")).to_have_text(view.table["sentence"][words[best[0]][0]])
    expect(page.locator(".word[aria-pressed=true]")).to_have_text(found[0])


def test_the_map_places_rows_by_pca_and_a_point_opens_its_row(page, view):
    visit(page, "view=map&layer=1&colour=-")
    paths = page.locator(".points").evaluate_all(
        "paths => paths.map(path => path.getAttribute('d')).join()"
    )
    drawn = np.array(re.findall(r"M([\d.]+) ([\d.]+)", paths), float)
    pca = PCA(2).fit(vectors := scale(view.pooled(1)[view.valid]))
    distances = pdist(pca.transform(vectors))
    np.testing.assert_allclose(
        pdist(drawn) / pdist(drawn).max(), distances / distances.max(), atol=2e-3
    )
    assert texts(page, ".axis") == [
        f"PC{n + 1} {pca.explained_variance_ratio_[n]:.1%}" for n in range(2)
    ]
    click(page, "[data-key=map]", position={"x": drawn[20, 0], "y": drawn[20, 1]})
    assert texts(page, ".sentence") == [view.table["sentence"][21]]  # row 5 has no point
    page.select_option("[name=colour]", "label")
    assert texts(settled(page), ".legend > *") == ["idiomatic20", "literal39"]


def test_a_causal_models_map_leaves_out_its_first_token_and_a_sample_is_named(page, monkeypatch):
    monkeypatch.setattr(_map, "_MOST_ROWS", 20)
    visit(page, "view=map&model=tiny-gpt2")
    assert "random sample of 20 of the 59 rows. PCA of 20 rows" in texts(page, "figcaption")[0]
    assert page.input_value("[name=vectors]") == "content"


def test_no_filter_changes_a_values_colour_and_26_values_all_have_their_own(page):
    def marks():
        script = (
            "nodes => nodes.map(node => "
            "[node.querySelector('bdi').textContent, node.firstChild.innerHTML])"
        )
        return dict(page.locator(".legend button").evaluate_all(script))

    visit(page, "view=map&colour=letter")
    before = marks()
    assert len(set(before.values())) == 26 and page.locator(".legend > span").count() == 0
    click(page, ".legend button:has(bdi:text-is('z'))")
    assert texts(page, "#count") == ["1–2 of 2 rows"] and marks()["z"] == before["z"]
    click(page, ".legend button:has(bdi:text-is('c'))")
    assert texts(page, "#count") == ["1–5 of 5 rows"] and marks()["c"] == before["c"]


def test_the_map_and_the_neighbours_read_the_chosen_site(page, causal):
    neurons = causal.store.view("tiny-gpt2", "main", site="neurons")
    visit(page, "view=map&model=tiny-gpt2&layer=0")
    page.select_option("[name=site]", "neurons")
    assert texts(settled(page), "#notices") == ["There is no layer 0 here, so the page shows 1."]
    shares = (
        PCA(2).fit(scale(neurons.pooled(1, "content")[neurons.valid])).explained_variance_ratio_
    )
    assert texts(page, ".axis") == [f"PC{n + 1} {share:.1%}" for n, share in enumerate(shares)]
    click(page, ".word:text-is('hit')")
    assert texts(page, "h2") == ["Closest to “hit” at layer 1, site neurons, standardised"]
    click(page, "[name=scale]")
    assert texts(page, ".number")[0] == f"{neurons.neighbours(0, 1, 1)['cosine'][0]:.3f}"
    page.select_option("[name=model]", "tiny-bert")
    assert texts(settled(page), "#notices") == [
        "There is no site neurons here, so the page shows hidden."
    ]


def test_neither_the_legend_nor_a_click_in_it_moves_the_map_or_an_entry(page):
    visit(page, "view=map&colour=-")
    frame = boxes(page, "[data-key=map]")
    visit(page, "view=map&colour=sentence")
    entry = page.locator(".legend button").nth(30)
    entry.scroll_into_view_if_needed()
    entries = boxes(page, ".legend button")
    entry.click()
    assert texts(settled(page), "#count") == ["1–1 of 1 rows"]
    assert boxes(page, "[data-key=map]") == frame and boxes(page, ".legend button") == entries


def test_the_legend_lists_no_class_without_points(page):
    visit(page, "view=map&colour=sentence&where=letter%3Dz")
    assert texts(page, ".legend .meta") == ["1", "1", "57"]
    assert texts(page, ".legend bdi")[-1] == "filtered out"


def test_a_neighbour_outside_the_filter_opens_and_the_filter_goes(page):
    visit(page, "view=neighbours&where=size%3D0")
    link = page.locator(".neighbours a:not(:has-text('same row'))").first
    text = link.locator("[dir]").text_content()
    link.click()
    expect(page.locator(".sentence")).to_contain_text(text.strip("…"))
    assert "filters are off" in texts(page, "#notices")[0] and texts(page, "#filters") == [""]
