"""Surprisal, the lens and attribution in a browser."""

import re

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoTokenizer

from layerbank.explore import _lens
from layerbank.explore._server import serving
from layerbank.extract import extract
from tests.explore.browser import (
    assert_shown,
    boxes,
    click,
    in_sight,
    press,
    settled,
    texts,
    visit,
    window,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def deep(tmp_path_factory, tiny_gpt2):
    """The address of a store whose model has 30 layers of 16 heads."""
    folder = tmp_path_factory.mktemp("deep")
    config = transformers.AutoConfig.from_pretrained(tiny_gpt2, n_layer=30, n_head=16)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder / "deep")
    AutoTokenizer.from_pretrained(tiny_gpt2).save_pretrained(folder / "deep")
    texts = ["he hit the roof", "the cat is very cold"]
    extract(texts, folder / "deep.zarr", [folder / "deep"], lens=True, attribution=True)
    with serving(folder / "deep.zarr", 0) as address:
        yield address


def test_surprisal_shades_each_word_by_the_sum_over_its_tokens(page, causal):
    visit(page, "view=surprisal")
    assert "--surprisal" in page.inner_text(".message code")
    visit(page, "view=surprisal&model=tiny-gpt2")
    words = np.searchsorted(
        [3, 7, 11, 16, 17, 26, 32, 33], [stop for _, stop in causal.token_spans(0)]
    )
    sums = np.bincount(words, np.nan_to_num(causal.surprisal(0)))
    shown = [text.replace("–", "nan") for text in texts(page, ".bits .number")]
    np.testing.assert_allclose(list(map(float, shown)), sums, atol=0.0051)
    assert texts(page, "h2") == [f"Surprisal, in bits · the target: {sums[3]:.2f}"]
    blue = "word => Number(word.style.backgroundColor.match(/\\d+/g)[2])"
    light, dark = (page.locator(".word").nth(n).evaluate(blue) for n in (1, 5))
    assert sums[1] < sums[5] and light > dark


def test_the_lens_gives_each_layers_guesses_and_a_clicked_token_its_attribution(
    page, causal, tiny_gpt2
):
    spell = AutoTokenizer.from_pretrained(tiny_gpt2).convert_tokens_to_string
    guesses, bits, (position,) = causal.guesses(0), causal.lens(0), causal.target_tokens(0)[0]
    visit(page, "view=lens&model=tiny-gpt2")
    assert texts(page, ".attribution") == []
    best = (
        guesses[guesses["rank"] == 1]
        .sort_values(["position", "layer"])["token"]
        .map(lambda x: spell([x]))
    )
    # The others are bytes, or are cut short.
    readable = best.str.fullmatch(" ?[!-~]{1,6}").to_numpy(bool)
    place = """cells => cells.map(cell =>
      [cell.ownerSVGElement.getBoundingClientRect().y, cell.x.baseVal.value])"""
    bands, lefts = np.transpose(page.locator(".cell rect").evaluate_all(place))
    by_token = np.lexsort((lefts, bands))
    shown = np.array(texts(page, ".cell text"))[by_token]
    assert list(shown[readable]) == list(best[readable].str.strip())
    blue = "cells => cells.map(cell => Number(cell.getAttribute('fill').match(/\\d+/g)[2]))"
    by_bits = np.array(page.locator(".cell rect").evaluate_all(blue))[by_token][
        bits[:, 1:].T.argsort(axis=None)
    ]
    assert (np.diff(by_bits) <= 0).all() and len(set(by_bits)) > 10 and readable.sum() > 10
    click(page, ".word:has(.target)")
    assert_shown(page, ".share text", causal.attribution(0)[:, :, position].ravel(), digits=2)
    press(page, ".lens", "ArrowRight", "ArrowUp")
    assert_shown(page, ".share text", causal.attribution(0)[:, :, position + 1].ravel(), digits=2)
    chances = guesses[(guesses["position"] == position + 1) & (guesses["layer"] == 1)][
        "probability"
    ]
    (readout,) = texts(page, ".readout")
    assert readout.startswith(f", at layer 1: {bits[1, position + 1]:.2f} bits")
    assert re.findall(r"\d\.\d{3}", readout) == [f"{chance:.3f}" for chance in chances]


def test_a_long_texts_lens_comes_in_pages(page, causal, monkeypatch):
    monkeypatch.setattr(_lens, "_PAGE", 30)
    visit(page, "view=lens&model=tiny-gpt2&row=7&layer=3")
    click(page, "text=Later tokens")
    assert texts(page, "h2")[0].endswith(f"30 of {len(causal.tokens(7)) - 1} tokens")
    assert f"{causal.surprisal(7)[31]:.2f} bits" in texts(page, ".readout")[0]


def test_two_attributions_share_a_scale_and_stay_level(page, causal):
    visit(page, "view=lens&model=tiny-gpt2&column2=literal_1&position=8&position2=2")
    literal = causal.with_column("literal_1")
    shares = np.ravel([causal.attribution(0)[:, :, 8], literal.attribution(0)[:, :, 2]])
    assert_shown(page, ".share text", shares, digits=2)
    blue = "cells => cells.map(cell => Number(cell.getAttribute('fill').match(/\\d+/g)[2]))"
    blues = np.array(page.locator(".share rect").evaluate_all(blue))
    by_share = blues[shares > 0][shares[shares > 0].argsort()]
    assert (np.diff(by_share) <= 0).all() and len(set(by_share)) > 5
    first, second = texts(page, ".attribution .scale")
    assert first == second and first.endswith(f"{abs(shares).max():.2f}")
    first, second = boxes(page, ".attribution .cells")
    assert first["y"] == second["y"]


def test_every_click_lands_on_the_cell_that_was_under_the_pointer(page):
    visit(page, "view=lens&model=tiny-gpt2&column2=literal_1")
    cells = "section:first-child .cell > rect:first-child"
    before = boxes(page, cells)
    for box in before[:40:3]:
        page.mouse.click(box["x"] + 30, box["y"] + 10)
        (cursor,) = boxes(settled(page), "section:first-child .cursor")
        assert (cursor["x"], cursor["y"]) == pytest.approx((box["x"], box["y"]), abs=2)
    assert boxes(page, cells) == before


def test_the_token_headings_stay_in_sight_over_30_layers(page, deep):
    page.goto(f"{deep}#view=lens&layer=29&position=1")
    press(settled(page), ".lens", "ArrowDown")
    assert texts(page, ".reading")[0].startswith("he at layer 30")
    on_top = """node => {
      const { x, y, width, height } = node.getBoundingClientRect();
      return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }"""
    assert page.locator(".token").first.evaluate(on_top) and in_sight(page, ".lens .cursor")


@pytest.mark.parametrize("second", ["", "&row2=1&word2=0"])
@pytest.mark.parametrize(
    ("name", "cell", "parts"), [("lens", ".share", 17), ("attention", ".received", 16)]
)
def test_16_heads_keep_their_values_in_a_small_window(page, deep, name, cell, parts, second):
    fits = """cells => cells.map(cell => {
      const box = cell.querySelector("rect").getBoundingClientRect();
      const text = cell.querySelector("text").getBoundingClientRect();
      return 0 < text.width && text.width <= box.width
        && box.right <= cell.closest("section").getBoundingClientRect().right;
    })"""
    page.goto(deep)
    with window(page, 1024, 700):
        visit(page, f"view={name}&word=0{second}")
        assert page.locator(cell).evaluate_all(fits) == [True] * 30 * parts * (2 if second else 1)
