"""Saved figures hold what their titles say."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from tests.explore.browser import (
    saved,
    texts,
    visit,
)

pytestmark = pytest.mark.slow

LENS = "view=lens&model=tiny-gpt2&position=2"
FEATURES = "view=features&model=tiny-gpt2&layer=2&feature=neurons:2:7"


@pytest.mark.parametrize(
    "state", ["row=2&token=1", "row=3&draw=matrix", "view=neighbours", "view=map", LENS, FEATURES]
)
def test_a_saved_svg_holds_the_views_text_and_numbers(page, state):
    visit(page, state)
    picture = ElementTree.parse(saved(page, "svg")).getroot()
    assert {part.tag.partition("}")[2] for part in picture.iter()} <= set(
        "svg g text rect path line circle image".split()
    )
    written = re.sub(r"[\s\u2068\u2069]", "", "".join(picture.itertext()))
    for text in texts(page, ".sentence, h2, .weights text, .number, .axis, .share text"):
        assert "".join(text.split()).replace("\x01", "\ufffd") in written


def test_a_figure_saved_during_a_load_is_the_new_one_and_says_what_it_shows(page, view):
    names, held = set(), []
    for search in ("roof", "beans"):
        visit(page, f"layer=1&head=2&where=label%3Didiomatic&search={search}&unit=words&row=0")
        if search == "roof":
            page.route("**/api/head*", lambda route: held.append(route), times=1)
        page.locator("#layer").press("ArrowRight")
        with page.expect_download() as download:
            page.click("#save-svg")
            while held:
                held.pop().continue_()
        names.add(name := download.value.suggested_filename)
        assert name.startswith(
            f"attention_tiny-bert_main_sentence_id{view.table['id'][0]}_layer2_head2_"
        )
        written = list(ElementTree.parse(download.value.path()).getroot().itertext())
        shown = {"Layer 2, head 2", "tiny-bert", "main", f"id {view.table['id'][0]}"}
        assert {*shown, f"filter: search “{search}”, label = idiomatic"} <= set(written)
    assert len(names) == 2


def test_a_saved_png_is_the_svg_at_three_times_its_size(page):
    picture = ElementTree.parse(saved(page, "svg")).getroot()
    pixels = imread(saved(page, "png"), format="png")
    assert pixels.shape[:2] == (3 * int(picture.get("height")), 3 * int(picture.get("width")))
    assert 0.02 < (pixels[..., 0] < 0.9).mean() < 0.9


def test_a_map_that_is_saved_while_it_moves_holds_the_points_of_its_title(page, view):
    # The frames are held back, so the page stays where its movement begins.
    hold = "() => { window.frame = requestAnimationFrame; requestAnimationFrame = () => {} }"
    visit(page, "view=map&layer=0&colour=-")
    page.emulate_media(reduced_motion="no-preference")
    page.evaluate(hold)
    try:
        visit(page, "view=map&layer=3&colour=-")
        with page.expect_download() as download:
            page.dispatch_event("#save-svg", "click")
    finally:
        page.evaluate("() => { requestAnimationFrame = window.frame }")
        page.emulate_media(reduced_motion="reduce")
    markup = download.value.path().read_text()
    outlines = "".join(re.findall(r'<path class="points"[^>]*>', markup))
    drawn = pdist(np.array(re.findall(r"M([\d.]+) ([\d.]+)", outlines), float))
    expected = pdist(PCA(2).fit_transform(scale(view.pooled(3)[view.valid])))
    assert "at layer 3" in markup
    np.testing.assert_allclose(drawn / drawn.max(), expected / expected.max(), atol=2e-3)


def test_saving_leaves_the_page_as_it_is(page):
    before = page.inner_html("body")
    saved(page, "svg")
    assert page.inner_html("body") == before
