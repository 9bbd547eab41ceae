"""The page in a browser: what it shows is what `View` gives."""

import re
import shlex
import shutil
import threading
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import scale
from transformers import AutoTokenizer
from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Request

import layerbank
from layerbank.explore import _lens, _map, _rows
from layerbank.explore._server import serving
from layerbank.explore._token import launch_page
from tests import stores
from tests.explore import firefox
from tests.explore.conftest import program
from tests.explore.test_server import ask

pytestmark = pytest.mark.slow

LENS = "view=lens&model=tiny-gpt2&position=2"

expect.set_options(timeout=30_000)


@pytest.fixture
def page(tab, address):
    """The tab, which must log no script error and ask nothing of any other host."""
    faults = []

    def asked(request):
        if not request.url.startswith(("http://127.0.0.1:", "blob:", "data:")):
            faults.append(request.url)

    def failed(error):
        faults.append(error)

    tab.on("pageerror", failed)
    tab.on("request", asked)
    if not tab.url.startswith(address):
        tab.goto(address)
    tab.mouse.move(0, 0)
    visit(tab, "")
    yield tab
    tab.remove_listener("pageerror", failed)
    tab.remove_listener("request", asked)
    assert faults == []


def settled(page):
    page.evaluate(
        "async () => { while (document.body.ariaBusy === 'true') "
        "await new Promise(go => setTimeout(go, 9)) }"
    )
    return page


def visit(page, state):
    page.evaluate("state => { location.hash = state; dispatchEvent(new Event('popstate')) }", state)
    settled(page)


def click(page, selector, **options):
    page.click(selector, **options)
    settled(page)


def press(page, selector, *keys):
    page.locator(selector).focus()
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def texts(page, selector):
    script = """selector => [...document.querySelectorAll(selector)].map(
      node => (node.tagName == 'text' ? node.firstChild : node).textContent)"""
    return [re.sub("[\u2068\u2069]", "", text) for text in page.evaluate(script, selector)]


def assert_shown(page, selector, expected, digits=3):
    np.testing.assert_allclose(
        list(map(float, texts(page, selector))), expected, atol=0.51 * 10**-digits
    )


def test_lines_show_the_weights_of_the_head_chosen_by_mouse_or_keys(page, view):
    assert texts(page, ".query text") == view.tokens(0)
    click(page, ".heads svg", position={"x": 24 + 46 * 3 + 20, "y": 20 + 20})
    click(page, ".query >> nth=2")
    assert_shown(page, ".weights text", view.attention(0, [1])[0, 3, 2])
    press(page, ".heads svg", "ArrowDown", "ArrowDown", "ArrowLeft")
    page.mouse.move(0, 0)
    press(page, ".lines", "ArrowDown")
    assert "Layer 3, head 3" in texts(page, "h2")
    assert_shown(page, ".weights text", view.attention(0, [3])[0, 2, 3])


def test_the_grid_draws_each_head_in_its_place(page, view):
    script = (
        "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 86, 86).data].join()"
    )
    n = len(view.tokens(0))
    centres = ((np.arange(n) + 0.5) * 86 / n).astype(int)
    for layer, head in [(1, 3), (3, 1)]:
        pixels = page.locator(".heads canvas").evaluate(script, [head * 92, (layer - 1) * 92])
        reds = list(map(int, pixels.split(",")[::4]))
        drawn = np.reshape(reds, (86, 86))[centres][:, centres]
        by_weight = drawn.ravel()[view.attention(0, [layer])[0, head].argsort(axis=None)]
        assert (np.diff(by_weight) <= 0).all() and len(set(by_weight)) > 20


def test_words_end_at_punctuation_and_sum_their_keys_and_average_their_queries(page, view):
    visit(page, "layer=2&head=2")
    click(page, "label:text-is('Words')")
    click(page, "[name=special]")
    click(page, ".query >> nth=5")
    assert texts(page, ".query text") == [
        "She",
        "hit",
        "the",
        "roof",
        ",",
        "spilling",
        "beans",
        ".",
    ]
    assert view.tokens(0) == "[CLS] she hit the roof , spill ##ing beans . [SEP]".split()
    weights = view.attention(0, [2])[0, 1]
    words = [[1], [2], [3], [4], [5], [6, 7], [8], [9]]
    assert_shown(page, ".weights text", [weights[[6, 7]][:, keys].sum() / 2 for keys in words])


def test_hidden_special_tokens_still_count_as_the_strongest_key(page, view):
    weights = view.attention(0)
    layer, head, query = next(
        at for at in np.argwhere(weights.argmax(axis=-1) == 0) if 0 < at[2] < 10
    )
    visit(page, f"layer={layer + 1}&head={head + 1}&token={query}")
    click(page, "[name=special]")
    keys = weights[layer, head, query]
    assert texts(page, ".readout") == [
        f"Strongest: {view.tokens(0)[query]} → [CLS]: {keys[0]:.3f} (hidden)\n"
        f"To hidden tokens: {keys[0] + keys[-1]:.3f}"
    ]


@pytest.mark.parametrize("model", ["tiny-bert", "tiny-gpt2"])
def test_a_clicked_word_ranks_the_heads_by_their_attention_to_it(page, view, model):
    view = view.store.view(model, "main")
    (keys,) = view.target_tokens(0)
    others = [at for at in np.flatnonzero(~view.special(0)) if at not in keys]
    queries = [at for at in others if at > keys[-1] or model == "tiny-bert"]
    expected = view.attention(0)[:, :, queries][..., keys].sum(axis=-1).mean(axis=-1)
    visit(page, f"model={model}")
    click(page, ".word:has(.target)")
    assert_shown(page, ".received text", expected.ravel(), digits=2)
    assert_shown(page, ".ranking .number", np.sort(expected, axis=None)[::-1][:5])
    click(page, ".ranking button >> nth=0")
    layer, head = divmod(expected.argmax(), 4)
    assert texts(page, "h2") == ["Attention to “roof”", f"Layer {layer + 1}, head {head + 1}"]
    click(page, ".word:has(.target)")
    assert texts(page, "h2")[0] == "All heads"


def in_sight(page, selector):
    """Whether the element's middle is on the screen, with no bar or readout over it."""
    script = """node => {
      const { x, y, width, height } = node.getBoundingClientRect();
      const over = document.elementFromPoint(x + width / 2, y + height / 2);
      return Boolean(over?.closest(node.matches(".readout") ? ".readout" : "[role=application]"));
    }"""
    return page.locator(selector).evaluate(script)


def test_the_cursor_and_its_value_stay_in_sight_on_a_long_text_in_a_small_window(page, view):
    page.set_viewport_size({"width": 1024, "height": 700})
    try:
        visit(page, "row=7&layer=1&head=1&grid=hide")
        press(page, ".lines", "ArrowUp")
        assert len(view.tokens(7)) == 402 and texts(page, ".readout")[0].startswith(
            "Strongest: [SEP]"
        )
        assert in_sight(page, ".readout") and in_sight(page, ".lines .cursor")
        press(page, ".lines", "ArrowDown")
        assert in_sight(page, ".readout") and in_sight(page, ".lines .cursor")
        visit(page, "row=7&layer=1&head=1&grid=hide&draw=matrix")
        page.locator(".matrix").evaluate(
            "node => { for (let n = 0; n < 400; n++) "
            "node.dispatchEvent(new KeyboardEvent('keydown', "
            "{ key: 'ArrowDown' })) }"
        )
        assert (
            texts(page, ".readout")[0]
            .strip()
            .endswith(f"{view.attention(7, [1])[0, 0, 399, 0]:.3f}")
        )
        assert in_sight(page, ".readout") and in_sight(page, ".matrix > [data-unsaved]")
    finally:
        page.set_viewport_size({"width": 1280, "height": 800})


@pytest.mark.parametrize("row", [0, 3])
def test_the_matrix_reads_out_its_cells(page, view, row):
    visit(page, f"row={row}&layer=3&head=1&draw=matrix")
    press(page, ".matrix", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight")
    assert (
        texts(page, ".readout")[0].strip().endswith(f": {view.attention(row, [3])[0, 0, 1, 2]:.3f}")
    )


def test_a_second_text_model_or_row_stands_beside_the_first(page, view):
    second = "section:nth-child(2) .weights text"
    visit(page, "layer=1&head=3&token=1&token2=1")
    click(page, "#compare")
    assert_shown(page, second, view.with_column("literal_1").attention(0)[0, 2, 1])
    page.select_option("[name=model2]", "tiny-gpt2")
    click(settled(page), "section:nth-child(2) .query >> nth=2")
    assert_shown(
        page, second, view.store.view("tiny-gpt2", "main", "literal_1").attention(0)[0, 2, 2]
    )
    assert_shown(page, "section:first-child .weights text", view.attention(0)[0, 2, 1])
    click(page, "#compare")
    click(page, "#row-1", modifiers=["Shift"])
    assert texts(page, ".sentence") == list(view.table["sentence"][:2])


def test_a_change_keeps_every_choice_that_applies_and_names_the_others(page):
    visit(page, "view=map&model=tiny-gpt2&layer=1&row=2&colour=size&where=label%3Dliteral&search=a")
    page.select_option("[name=dataset]", "words")
    kept = [settled(page).input_value(f"[name={name}]") for name in ("model", "search", "colour")]
    assert (*kept, page.inner_text("#layer-number")) == ("tiny-gpt2", "a", "-", "1")
    assert texts(page, "#notices") == [
        "Your choice of row does not carry over. "
        "There is no colour size here, so the page shows none. "
        "There is no column label here, so its filter is off."
    ]
    page.select_option("[name=dataset]", "slim")
    assert texts(settled(page), "#notices") == [
        "There is no model tiny-gpt2 here, so the page shows tiny-bert."
    ]
    press(page, "#layer", "ArrowRight")
    assert texts(page, "#notices") == [""]


def test_the_second_pane_keeps_its_head_and_text(page):
    visit(page, "layer=1&head=1&model2=tiny-gpt2&column2=literal_1&layer2=3&head2=4&grid=hide")
    page.select_option("[name=head]", "2")
    press(settled(page), "#layer", "ArrowRight")
    click(page, "#row-0", modifiers=["Shift"])
    assert texts(page, "h2") == ["Layer 2, head 2", "Layer 3, head 4"]
    assert texts(page, ".sentence")[1] == "The roof is cold."


def test_a_reload_sees_later_work_and_a_tab_never_mixes_two_stores(page, explored, tmp_path):
    store = tmp_path / "other.zarr"
    stores.handmade(store, {"sentence": ["a first text", "and a second"]})
    with serving(explored, 0) as address:
        page.goto(f"{address}#view=map")
        settled(page)
    with serving(store, urlsplit(address).port):
        click(page, "#row-1")
        assert texts(page, "#rows [dir]") == ["a first text", "and a second"]
        assert texts(page, ".legend > *, #notices") == [
            "The server now shows another store: other.zarr.",
            "rows2",
        ]
        stores.handmade(store, {"sentence": ["a later text"]}, name="more")
        page.reload()
        assert texts(settled(page), "[name=dataset] option") == ["made", "more"]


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
    assert texts(page, "#count") == ["1–2 of 2 rows"] and marks() == before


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
    assert list(np.array(texts(page, ".cell text"))[readable]) == list(best[readable].str.strip())
    blue = "cells => cells.map(cell => Number(cell.getAttribute('fill').match(/\\d+/g)[2]))"
    by_bits = np.array(page.locator(".cell rect").evaluate_all(blue))[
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


def test_a_context_stands_above_its_text_with_its_share_of_a_hybrid_models_attention(page, view):
    visit(page, "dataset=story&layer=3&head=2&token=2")
    story = view.store.view(dataset="story")
    lacking = 1 - story.attention(0, [2])[0, 1].sum(axis=1)
    assert texts(page, ".context p, .sentence") == [
        "context the <b>cat</b> was hot",
        "he hit the roof",
    ]
    assert texts(page, ".heads text") == ["1", "2", "3", "4", "2"]  # four heads, at one layer
    share = lacking[~story.special(0)].mean()
    assert (
        texts(page, "h2")[1] == f"Layer 2, head 2 · {share:.1%} goes to the context" and share > 0.1
    )
    assert texts(page, ".readout")[0].endswith(f"To the context: {lacking[2]:.3f}")
    click(page, "#row-1")
    assert texts(page, ".context, .context-share") == []
    visit(page, "dataset=talk")
    assert texts(page, ".context p, .sentence") == ["user is it hot", "it is cold"]
    click(page, "#row-1")  # which follows only the template's own tokens
    assert texts(page, ".context") == [] and len(texts(page, ".context-share")) == 1


def test_a_corpuss_own_words_are_the_buttons_even_where_they_share_a_span(page):
    visit(page, "dataset=words&unit=words&special=hide")
    assert texts(page, ".query text") == texts(page, ".word") == ["腹", "を", "割って", "zum"]
    assert texts(page, "[name=column] option") == ["sentence", "foil"]
    visit(page, "dataset=words&view=neighbours&word=6")
    assert (texts(page, ".found")[0], texts(page, ".number")[0]) == ("zum", "1.000")


def test_search_and_filters_choose_the_rows(page, view):
    table = view.table
    page.fill("[name=search]", "ＲＯＯF")
    page.select_option("#filter-column", "label")
    page.fill("#filter-value", "idiomatic")
    press(page, "#filter-value", "Enter")
    wanted = table[table["sentence"].str.contains("roof") & (table["label"] == "idiomatic")]
    assert texts(page, "#rows [dir]") == list(wanted["sentence"]) and len(wanted) > 1
    click(page, "#filters button")
    assert page.locator("#rows li").count() == table["sentence"].str.contains("roof").sum()
    for search in ("ONE'S ice", "one\u2019s ice"):
        page.fill("[name=search]", search)
        assert texts(settled(page), "#rows .found-in") == ["name: Break one\u2019s ice"]
    visit(page, "row=49")
    page.click("#after")
    expect(page.locator("#count")).to_have_text("51–60 of 60 rows")
    press(page, "#layer", "ArrowRight")
    assert texts(page, "#count, .sentence") == ["51–60 of 60 rows", table["sentence"][49]]
    page.click("#before")
    expect(page.locator("#count")).to_have_text("1–50 of 60 rows")
    press(page, "#rows", "ArrowDown")
    assert texts(page, "#count, .sentence") == ["51–60 of 60 rows", table["sentence"][50]]


def test_a_cut_list_of_suggestions_says_so_and_typing_finds_the_rest(page, monkeypatch):
    monkeypatch.setattr(_rows, "_SUGGESTED", 20)
    page.select_option("#filter-column", "letter")
    expect(page.locator("#filter-note")).to_contain_text("20 of 26 values")
    page.fill("#filter-value", "Z")
    expect(page.locator("#filter-note")).to_be_hidden()
    assert page.get_attribute("#filter-values option", "value") == "z"
    page.fill("#filter-value", "")


def test_reload_and_back_keep_the_state(page):
    first = page.inner_html("#panes")
    click(page, "#row-1")
    click(page, "label:text-is('Matrix')")
    last = page.inner_html("#panes")
    page.reload()
    assert settled(page).inner_html("#panes") == last != first
    page.go_back()
    page.go_back()
    assert settled(page).inner_html("#panes") == first


def test_text_stays_text_in_any_script(page, view):
    visit(page, "row=1")
    # It comes after two astral characters.
    assert texts(page, ".sentence .target, #row-1 .target") == ["ice", "ice"]
    visit(page, "row=2&unit=words")
    assert texts(page, ".sentence") == [view.table["sentence"][2]]
    assert page.locator("body img, body b").count() == 0
    visit(page, "row=4")
    lefts = [word.bounding_box()["x"] for word in page.locator(".word").all()]
    assert lefts == sorted(lefts, reverse=True) and len(lefts) == 6


def saved(page, ending):
    with page.expect_download() as download:
        page.click(f"#save-{ending}")
    return download.value.path()


@pytest.mark.parametrize(
    "state", ["row=2&token=1", "row=3&draw=matrix", "view=neighbours", "view=map", LENS]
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
        visit(page, f"layer=1&head=2&where=label%3Didiomatic&search={search}&unit=words&row=6")
        if search == "roof":
            page.route("**/api/head*", lambda route: held.append(route), times=1)
        page.locator("#layer").press("ArrowRight")
        with page.expect_download() as download:
            page.click("#save-svg")
            while held:
                held.pop().continue_()
        names.add(name := download.value.suggested_filename)
        assert name.startswith(
            f"attention_tiny-bert_main_sentence_id{view.table['id'][6]}_layer2_head2_"
        )
        written = list(ElementTree.parse(download.value.path()).getroot().itertext())
        shown = {"Layer 2, head 2", "tiny-bert", "main", f"id {view.table['id'][6]}"}
        assert {*shown, f"filter: search “{search}”, label = idiomatic"} <= set(written)
    assert len(names) == 2


def test_a_saved_png_is_the_svg_at_three_times_its_size(page):
    picture = ElementTree.parse(saved(page, "svg")).getroot()
    pixels = imread(saved(page, "png"), format="png")
    assert pixels.shape[:2] == (3 * int(picture.get("height")), 3 * int(picture.get("width")))
    assert 0.02 < (pixels[..., 0] < 0.9).mean() < 0.9


def test_a_missing_feature_gives_the_command_that_adds_it(page, explored):
    for name, feature in [("neighbours", "hidden"), ("attention", "attention")]:
        visit(page, f"dataset=slim&view={name}")
        assert f"lacks the {feature} feature" in page.inner_text("[data-kind=missing]")
        assert shlex.split(page.inner_text(".message code"))[:3] == [
            "layerbank",
            "extract",
            f"{explored}#slim",
        ]
    visit(page, "dataset=slim&view=map")
    assert texts(page, ".legend > span") == ["rows3"]


def test_a_skipped_row_a_wrong_link_damage_and_a_stopped_server_are_plain(
    page, view, explored, tmp_path
):
    visit(page, "row=5")
    assert view.skipped[5] in page.inner_text("[data-kind=skipped]")
    visit(page, "dataset=nope")
    assert texts(page, "#notices") == ["There is no dataset nope here, so the page shows main."]
    store = shutil.copytree(explored, tmp_path / "damaged.zarr")
    for shard in store.glob("segments/*/attention/c.*"):
        shard.write_bytes(b"\x01" * shard.stat().st_size)
    with serving(store, 0) as address:
        page.goto(address)
        assert "verify --repair" in page.inner_text("[data-kind=damaged]")
    click(page, "#row-1")
    assert "The server has stopped" in page.inner_text("#trouble")


def each_view(page, causal):
    """One pass over the views, with a number from each."""
    visit(page, "model=tiny-gpt2&layer=2&head=2")
    click(page, ":nth-child(4 of .query) text")
    assert_shown(page, ".weights text", causal.attention(0, [2])[0, 1, 3])
    click(page, "label:has([value=surprisal])")
    assert texts(page, "h2")[0].endswith(
        f"{causal.surprisal(0)[causal.target_tokens(0)[0]].sum():.2f}"
    )
    click(page, ":nth-child(2 of .word)")
    click(page, "[name=scale]")  # for raw cosines, as `neighbours` gives
    assert texts(page, ".number")[0] == f"{causal.neighbours(0, 1, 2)['cosine'][0]:.3f}"
    click(page, "label:has([value=lens])")
    assert_shown(
        page, ".share text", causal.attribution(0)[:, :, causal.tokens(0).index("Ġhit")].ravel(), 2
    )
    click(page, "label:has([value=map])")
    shares = PCA(2).fit(causal.pooled(2, "content")[causal.valid]).explained_variance_ratio_
    assert texts(page, ".axis") == [f"PC{n + 1} {share:.1%}" for n, share in enumerate(shares)]


def test_the_launch_page_leads_in_and_then_a_bookmark_without_the_token_works(page, address):
    page.context.clear_cookies()
    bookmark = address.partition("?")[0] + "#row=1"
    assert page.goto(bookmark).status == 403
    other = page.context.browser.new_page()
    with launch_page(address) as launch:
        other.goto(launch)
        expect(other.locator(".sentence")).to_contain_text("She hit the roof")
    other.goto(bookmark)
    expect(other.locator(".sentence")).to_contain_text("we broke the ice")
    other.close()


def test_each_view_in_firefox(address, causal, tmp_path):
    with firefox.opened(program("firefox-esr", "firefox"), tmp_path) as page:
        page.goto(address)
        each_view(page, causal)
        page.click("#save-svg")
        firefox.wait_for(
            lambda: any("PC1" in path.read_text() for path in tmp_path.glob("map_*.svg"))
        )


def test_each_view_of_a_store_over_http(page, explored, causal, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    layerbank.store.copy(explored, tmp_path / "far.zarr")
    files = Request.application(
        lambda request: send_from_directory(tmp_path, request.path[1:], request.environ)
    )
    server = make_server("127.0.0.1", 0, files, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        with serving(f"http://127.0.0.1:{server.port}/far.zarr", 0) as address:
            page.goto(address)
            each_view(page, causal)
    finally:
        server.shutdown()
