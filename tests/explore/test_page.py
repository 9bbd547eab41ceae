"""The page in a browser: its rows, panes, address and messages."""

import shlex
import shutil
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from sklearn.decomposition import PCA
from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Request

import layerbank
from layerbank.explore import _rows
from layerbank.explore._server import serving
from layerbank.explore._token import launch_page
from tests import stores
from tests.explore import firefox
from tests.explore.browser import assert_shown, boxes, click, press, settled, texts, visit
from tests.explore.conftest import program

pytestmark = pytest.mark.slow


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
    visit(page, "view=map&model=tiny-gpt2&layer=1&row=2&colour=size&where=label%3Dliteral&search=e")
    page.select_option("[name=dataset]", "words")
    kept = [settled(page).input_value(f"[name={name}]") for name in ("model", "search", "colour")]
    assert (*kept, page.inner_text("#layer-number")) == ("tiny-gpt2", "e", "-", "1")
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


def test_the_second_pane_keeps_its_head_and_opens_the_very_sentence_that_was_clicked(page):
    visit(page, "layer=1&head=1&model2=tiny-gpt2&column2=literal_1&layer2=3&head2=4&grid=hide")
    page.select_option("[name=head]", "2")
    press(settled(page), "#layer", "ArrowRight")
    assert texts(page, ".sentence")[1] == "The roof is cold."
    click(page, "#row-1", modifiers=["Shift"])
    assert texts(page, "h2") == ["Layer 2, head 2", "Layer 3, head 4"]
    assert texts(page, ".sentence")[1] == "🙂🙂 we broke the ice"


def test_a_reload_sees_later_work_and_a_tab_never_mixes_two_stores(page, explored, tmp_path):
    store = tmp_path / "other.zarr"
    stores.handmade(store, {"sentence": ["a first text", "and a second"]})
    with serving(explored, 0) as address:
        page.goto(f"{address}#view=map")
        settled(page)
    with serving(store, urlsplit(address).port):
        click(page, "#row-1")
        assert texts(page, "#rows [dir]") == ["a first text", "and a second"]
        assert texts(page, ".legend > *") == ["rows2"]
        assert texts(page, "#notices")[0].startswith("The server now shows another store: other")
        visit(page, "")
        stores.handmade(store, {"sentence": ["a later text"]}, name="added")
        page.reload()
        assert texts(settled(page), "[name=dataset] option") == ["added", "made"]
        assert texts(page, ".sentence") == ["a first text"]  # though the default is now another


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
    expect(page.locator("#filter-note")).to_have_text("Press Enter to filter.")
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


@pytest.mark.parametrize("name", ["attention", "map"])
def test_a_search_or_filter_opens_its_first_match_and_no_row_if_there_is_none(page, view, name):
    sentences = view.table["sentence"]
    visit(page, f"view={name}&word=4")
    page.fill("[name=search]", "broke")
    assert texts(settled(page), ".sentence") == [sentences[1]] and "word=" not in page.url
    page.fill("[name=search]", "no such thing")
    assert texts(settled(page), ".sentence, figure") == [] and page.is_disabled("#save-svg")
    page.fill("[name=search]", "")
    assert texts(settled(page), ".sentence") == [sentences[1]]
    visit(page, f"view={name}&row=1&where=letter%3Df")  # whose first row, 5, was skipped
    assert texts(page, ".sentence") == [sentences[31]]


def test_a_row_that_is_kept_beside_another_is_not_captioned_with_the_filter(page):
    visit(page, "row2=1&search=spilling")
    assert [("filter:" in text) for text in texts(page, ".row .meta")] == [True, False]


def test_a_half_typed_filter_waits_for_enter_or_a_picked_suggestion(page):
    before = boxes(page, "#row-2")
    page.select_option("#filter-column", "label")
    page.fill("#filter-value", "lit")
    expect(page.locator("#filter-note")).to_have_text("Press Enter to filter.")
    assert boxes(page, "#row-2") == before
    click(page, "#row-2")
    assert texts(page, "#filters, #count") == ["", "1–50 of 60 rows"]
    pick = """input => {
      input.value = "literal";
      input.dispatchEvent(new Event("input", { bubbles: true }));
    }"""
    page.locator("#filter-value").evaluate(pick)
    assert texts(settled(page), "#filters") == ["label: literal ×"]


@pytest.mark.parametrize(
    ("state", "then"),
    [
        ("view=lens", ".lens"),
        ("view=surprisal", ".bits"),
        ("view=features", "h2:has-text('neurons')"),
        ("view=neighbours&model=tiny-gpt2&site=neurons&model2=tiny-bert", ".neighbours >> nth=1"),
    ],
)
def test_a_model_that_has_the_missing_feature_is_offered(page, state, then):
    visit(page, state)
    assert texts(page, ".offers button") == ["Show tiny-gpt2"] and not page.locator(then).count()
    click(page, ".offers button")
    assert page.locator(then).count() == 1


@pytest.mark.parametrize(
    "name", ["attention", "neighbours", "map", "surprisal", "lens", "features"]
)
def test_each_view_shows_a_table_of_choices(page, name):
    visit(page, f"dataset=quiz&view={name}")
    page.select_option("[name=column]", "foil")
    assert texts(settled(page), ".message") == [] and page.locator("figure").count()
    assert texts(page, ".context p, .sentence") == ["context he hit the", "cat"]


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
    click(page, "label:has([value=features])")
    neurons = causal.store.view("tiny-gpt2", "main", site="neurons").hidden(0, [2])[0]
    strongest = neurons[causal.tokens(0).index("Ġhit")].argmax()
    assert texts(page, ".dimension")[0] == f"#{strongest}"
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
