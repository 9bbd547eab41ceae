import os
import shutil

import pytest

import layerbank
from layerbank.explore._server import serving
from layerbank.extract import extract
from tests import stores

MARKUP = "<img src=x onerror=document.title=1> &amp; <b>cat</b> \x01"
ROWS = [
    {"sentence": "She hit the roof, spilling beans.", "target": "roof", "literal_1": "The roof is cold."},
    {"sentence": "🙂🙂 we broke the ice", "target": "ice"},
    {"sentence": MARKUP},
    {"sentence": "二人は腹を割って話した。" * 6},
    {"sentence": "כבר שברנו את הקרח היום."},
    {"sentence": "cat " * 600},  # too long for the model
    {"sentence": "the \u200b cat  blew hot", "target": "cat"},  # its second word has no token
    *({"sentence": text} for text in stores.sentences(53)),
]
FLAGS = (
    "--disable-background-networking --disable-component-update --disable-sync --no-first-run --disable-quic"
)


@pytest.fixture(scope="session")
def explored(tmp_path_factory, tiny_bert, tiny_gpt2):
    store = tmp_path_factory.mktemp("explore") / "rows.zarr"
    rows = [
        {"target": "", "literal_1": "", "label": "literal" if n % 3 else "idiomatic", "size": str(n), **row}
        for n, row in enumerate(ROWS)
    ]
    extract(rows, store, [tiny_bert, tiny_gpt2], name="main", on_bad_row="skip")
    extract(stores.sentences(3, seed=1), store, [tiny_bert], name="slim", tokens=False, attention=False)
    return store


@pytest.fixture(scope="session")
def view(explored):
    return layerbank.open(explored).view("tiny-bert", "main")


@pytest.fixture(scope="module")
def address(explored):
    before = stores.snapshot(explored)
    with serving(explored, 0) as url:
        yield url
    assert stores.snapshot(explored) == before


# Not for the session: while Playwright runs, its event loop occupies this thread.
@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())
        yield browser.new_page(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
        browser.close()
