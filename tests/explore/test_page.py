"""The page in Chromium: what it shows is what `View` gives."""

import re
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

import layerbank
from layerbank.explore import _map
from layerbank.explore._server import serving
from layerbank.extract import extract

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
    page.wait_for_selector("body[aria-busy=false]")
    return page


def visit(page, state):
    page.evaluate("state => { location.hash = state; dispatchEvent(new Event('popstate')) }", state)
    settled(page)


def click(page, selector, **options):
    page.locator(selector).click(**options)
    settled(page)


def press(page, selector, *keys):
    page.locator(selector).focus()
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def texts(page, selector):
    script = "nodes => nodes.map(node => (node.tagName == 'text' ? node.firstChild : node).textContent)"
    return [text.strip("\u2068\u2069") for text in page.locator(selector).evaluate_all(script)]


def assert_shown(page, selector, expected, digits=3):
    np.testing.assert_allclose(list(map(float, texts(page, selector))), expected, atol=0.51 * 10**-digits)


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
    script = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 86, 86).data].join()"
    n = len(view.tokens(0))
    centres = ((np.arange(n) + 0.5) * 86 / n).astype(int)
    for layer, head in [(1, 3), (3, 1)]:
        pixels = page.locator(".heads canvas").evaluate(script, [head * 92, (layer - 1) * 92])
        reds = list(map(int, pixels.split(",")[::4]))
        drawn = np.reshape(reds, (86, 86))[centres][:, centres]
        by_weight = drawn.ravel()[view.attention(0, [layer])[0, head].argsort(axis=None)]
        assert (np.diff(by_weight) <= 0).all() and len(set(by_weight)) > 20


def test_words_sum_their_keys_and_average_their_queries(page, view):
    visit(page, "layer=2&head=2")
    click(page, "label:text-is('Words')")
    click(page, "[name=special]")
    click(page, ".query >> nth=4")
    assert texts(page, ".query text") == ["She", "hit", "the", "roof,", "spilling", "beans."]
    assert view.tokens(0) == "[CLS] she hit the roof , spill ##ing beans . [SEP]".split()
    weights = view.attention(0, [2])[0, 1]
    words = [[1], [2], [3], [4, 5], [6, 7], [8, 9]]
    assert_shown(page, ".weights text", [weights[[6, 7]][:, keys].sum() / 2 for keys in words])


@pytest.mark.parametrize("row", [0, 3])
def test_the_matrix_reads_out_its_cells(page, view, row):
    visit(page, f"row={row}&layer=3&head=1&draw=matrix")
    press(page, ".matrix", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight")
    assert texts(page, ".readout")[0].endswith(f": {view.attention(row, [3])[0, 0, 1, 2]:.3f}")


def test_a_second_text_model_or_row_stands_beside_the_first(page, view):
    second = "section:nth-child(2) .weights text"
    visit(page, "layer=1&head=3&token=1&token2=1")
    click(page, "#compare")
    assert_shown(page, second, view.with_column("literal_1").attention(0)[0, 2, 1])
    page.select_option("[name=model2]", "tiny-gpt2")
    click(settled(page), "section:nth-child(2) .query >> nth=2")
    assert_shown(page, second, view.store.view("tiny-gpt2", "main", "literal_1").attention(0)[0, 2, 2])
    assert_shown(page, "section:first-child .weights text", view.attention(0)[0, 2, 1])
    click(page, "#row-1", modifiers=["Shift"])
    assert texts(page, ".sentence") == list(view.table["sentence"][:2])


def test_a_clicked_word_gives_its_neighbours_at_each_layer(page, view):
    click(page, ".word:text-is('hit')")
    for layer in (2, 3):
        found = view.neighbours(0, 1, layer)
        assert_shown(page, ".neighbours .number", found["cosine"])
        assert texts(page, ".found") == list(found["text"])
        press(page, "#layer", "ArrowRight")
    page.locator(".neighbours a").first.click()
    expect(page.locator(".sentence")).to_have_text(view.table["sentence"][found["row"][0]])
    assert texts(page, ".word[aria-pressed=true]") == [found["text"][0]]


def test_the_map_places_rows_by_pca_and_a_point_opens_its_row(page, view):
    visit(page, "view=map&layer=1&colour=-")
    paths = page.locator(".points").evaluate_all("paths => paths.map(path => path.getAttribute('d')).join()")
    drawn = np.array(re.findall(r"M([\d.]+) ([\d.]+)", paths), float)
    pca = PCA(2).fit(vectors := view.pooled(1)[view.valid])
    distances = pdist(pca.transform(vectors))
    np.testing.assert_allclose(pdist(drawn) / pdist(drawn).max(), distances / distances.max(), atol=2e-3)
    assert texts(page, ".axis") == [f"PC{n + 1} {pca.explained_variance_ratio_[n]:.1%}" for n in range(2)]
    click(page, "[data-key=map]", position={"x": drawn[20, 0], "y": drawn[20, 1]})
    assert texts(page, ".sentence") == [view.table["sentence"][21]]  # row 5 has no point
    page.select_option("[name=colour]", "label")
    assert texts(settled(page), ".legend > span") == ["idiomatic20", "literal39"]


def test_a_causal_models_map_leaves_out_its_first_token_and_a_sample_is_named(page, monkeypatch):
    monkeypatch.setattr(_map, "_MOST_ROWS", 20)
    visit(page, "view=map&model=tiny-gpt2")
    assert "random sample of 20 of the 59 rows. PCA of 20 rows" in texts(page, "figcaption")[0]
    assert page.input_value("[name=vectors]") == "content"


def test_surprisal_shades_each_word_by_the_sum_over_its_tokens(page, tmp_path, tiny_gpt2):
    visit(page, "view=surprisal&model=tiny-gpt2")
    assert "--surprisal" in page.inner_text(".message code")
    extract(["the cat spilling beans"], tmp_path / "s.zarr", [tiny_gpt2], surprisal=True)
    view = layerbank.open(tmp_path / "s.zarr").view()
    words = np.searchsorted([3, 7, 16, 22], [stop for _, stop in view.token_spans(0)])
    sums = np.bincount(words, view.surprisal(0))
    with serving(view.store, 0) as address:
        page.goto(f"{address}#view=surprisal")
        shown = [text.replace("–", "nan") for text in texts(settled(page), ".bits .number")]
    np.testing.assert_allclose(list(map(float, shown)), sums, atol=0.0051)
    blue = "word => Number(word.style.backgroundColor.match(/\\d+/g)[2])"
    light, dark = (page.locator(".word").nth(n).evaluate(blue) for n in (1, 2))
    assert sums[1] < sums[2] and light > dark


def test_a_corpuss_own_words_are_the_buttons_even_where_they_share_a_span(page, tmp_path, tiny_bert):
    row = {"sentence": "腹を割って zum", "word_spans": "0:1 1:2 2:5 6:9 6:9", "foil": "the cat"}
    extract([row], tmp_path / "s.zarr", [tiny_bert])
    with serving(tmp_path / "s.zarr", 0) as address:
        page.goto(f"{address}#unit=words&special=hide")
        assert texts(settled(page), ".query text") == ["腹", "を", "割って", "zum", "zum"]
        assert texts(page, "[name=column] option") == ["sentence", "foil"]
        assert texts(page, ".word") == ["腹", "を", "割って", "zum"]
        click(page, ".word:text-is('zum')")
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
    visit(page, "row=49")
    press(page, "#rows", "ArrowDown")
    assert texts(page, "#count, .sentence") == ["51–60 of 60 rows", table["sentence"][50]]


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
    assert texts(page, ".sentence .target, #row-1 .target") == ["ice", "ice"]  # after two astral characters
    visit(page, "row=2&unit=words")
    assert texts(page, ".sentence") == [view.table["sentence"][2]]
    assert page.locator("body img, body b").count() == 0
    visit(page, "row=4")
    lefts = [word.bounding_box()["x"] for word in page.locator(".word").all()]
    assert lefts == sorted(lefts, reverse=True) and len(lefts) == 5


def saved(page, ending):
    with page.expect_download() as download:
        page.click(f"#save-{ending}")
    return download.value.path()


@pytest.mark.parametrize("state", ["row=2&token=1", "row=3&draw=matrix", "view=neighbours", "view=map"])
def test_a_saved_svg_holds_the_views_text_and_numbers(page, state):
    visit(page, state)
    picture = ElementTree.parse(saved(page, "svg")).getroot()
    assert {part.tag.partition("}")[2] for part in picture.iter()} <= set(
        "svg g text rect path line circle image".split()
    )
    written = "".join("".join(picture.itertext()).split())
    for text in texts(page, ".sentence, h2, .weights text, .number, .axis"):
        assert "".join(text.split()).replace("\x01", "\ufffd") in written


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


def test_a_skipped_row_a_wrong_link_damage_and_a_stopped_server_are_plain(page, view, explored, tmp_path):
    visit(page, "row=5")
    assert view.skipped[5] in page.inner_text("[data-kind=skipped]")
    visit(page, "dataset=nope")
    assert "no dataset 'nope'" in page.inner_text("[data-kind=refused]")
    store = shutil.copytree(explored, tmp_path / "damaged.zarr")
    for shard in store.glob("segments/*/attention/c.*"):
        shard.write_bytes(b"\x01" * shard.stat().st_size)
    with serving(store, 0) as address:
        page.goto(address)
        assert "verify --repair" in page.inner_text("[data-kind=damaged]")
    click(page, "#row-1")
    assert "The server has stopped" in page.inner_text("#trouble")
