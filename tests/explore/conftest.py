import os
import shutil

import pytest

import layerbank
from layerbank.explore._server import serving
from layerbank.extract import extract
from tests import stores, tiny
from tests.explore.browser import USUAL_WINDOW, visit

MARKUP = "<img src=x onerror=document.title=1> &amp; <b>cat</b> \x01"
ROWS = [
    {
        "sentence": "She hit the roof, spilling beans.",
        "target": "roof",
        "literal_1": "The roof is cold.",
    },
    {"sentence": "🙂🙂 we broke the ice", "target": "ice", "name": "Break one\u2019s ice"},
    {"sentence": MARKUP},
    {"sentence": "二人は腹を割って話した。" * 6},
    {"sentence": "כבר שברנו את הקרח היום."},
    {"sentence": "cat " * 600},  # too long for the model
    {"sentence": "the \u200b cat  blew hot", "target": "cat"},  # its second word has no token
    {"sentence": " ".join(["the cat blew hot"] * 100)},
    *({"sentence": text} for text in stores.sentences(52)),
]
SPLITS = [  # a text, its target and its words
    ("the (cat), he hit...", "", "the|(|cat|)|,|he|hit|.|.|."),
    ("a cat's hot-water plug", "8:17", "a|cat|'|s|hot-water|plug"),
    ("he hit waterbeans", "7:12", "he|hit|water|beans"),
    ("he 腹を割って話した。", "5:8", "he|腹|を|割って|話|し|た|。"),
    ("he été \n cat \t hit", "3:6", "he|été|cat|hit"),
]

FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-first-run", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # so it reaches nothing else
]


@pytest.fixture(scope="session")
def explored(tmp_path_factory, tiny_bert, tiny_gpt2):
    store = tmp_path_factory.mktemp("explore") / "rows.zarr"
    rows = [
        {"target": "", "literal_1": "", "name": "", "label": "literal" if n % 3 else "idiomatic"}
        | {"size": str(n), "letter": chr(97 + n % 26), **row}
        for n, row in enumerate(ROWS)
    ]
    inside = {"lens": True, "attribution": True, "sites": ["neurons"]}
    extract(rows, store, [tiny_bert], name="main", on_bad_row="skip")
    extract(rows, store, [tiny_gpt2], name="main", on_bad_row="skip", **inside)
    slim = {"tokens": False, "attention": False}
    extract(stores.sentences(3, seed=1), store, [tiny_bert], name="slim", **slim)
    words = {"sentence": "腹を割って zum", "word_spans": "0:1 1:2 2:5 6:9 6:9", "foil": "the cat"}
    extract([words], store, [tiny_bert, tiny_gpt2], name="words")
    splits = [{"sentence": text, "spans": spans} for text, spans, _ in SPLITS]
    extract(splits, store, [tiny_gpt2], name="splits", surprisal=True)
    hybrid = tiny.build("lfm2", store.parent / "tiny-hybrid")
    story = [
        {"sentence": "he hit the roof", "before": "the <b>cat</b> was hot"},
        {"sentence": "he hit it", "before": ""},
    ]
    extract(story, store, [hybrid], name="story", context="before")
    turns = [
        {"role": "user", "content": "is it hot"},
        {"role": "assistant", "content": "it is cold"},
    ]
    template = (
        "{% if messages[0].role != 'system' %}system: be very cold\n{% endif %}"
        "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}"
    )
    talker = tiny.with_template(tiny_gpt2, store.parent / "tiny-talker", template)
    talks = [turns, turns[:1], [{"role": "system", "content": "be hot"}, turns[0]]]
    extract([{"messages": talk} for talk in talks], store, [talker], name="talk")
    quiz = [
        {"question": "he hit the", "choices": ["roof", "cat", "ice"], "answer": 0},
        {"question": "the ice is", "choices": ["hot", "cold"], "answer": 1},
    ]
    extract(quiz, store, [tiny_gpt2], name="quiz", context="question", **inside)
    shared = {"sentence": "roof.", "spans": "1:3"}  # a token holds three words
    extract([shared], store, [tiny_bert], name="shared")
    return store


@pytest.fixture(scope="session")
def view(explored):
    return layerbank.open(explored).view("tiny-bert", "main")


@pytest.fixture(scope="session")
def causal(view):
    return view.store.view("tiny-gpt2", "main")


@pytest.fixture(scope="module")
def address(explored):
    before = stores.snapshot(explored)
    with serving(explored, 0) as url:
        yield url
    assert stores.snapshot(explored) == before


def program(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"There is no {names[0]} on PATH.")
    return path


# Not for the session: while Playwright runs, its event loop occupies this thread.
@pytest.fixture(scope="module")
def tab():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    chromium = program("chromium", "chromium-browser")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=FLAGS) as browser,
    ):
        yield browser.new_page(viewport=USUAL_WINDOW, reduced_motion="reduce")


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
