"""How long the page of `layerbank explore` takes in Chromium, from an action to its frame."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import harness

FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-first-run", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Sets the address, as every control does, and resolves after the frame that follows the drawing.
CHANGE = """state => new Promise(resolve => {
  const start = performance.now();
  const done = () => resolve((performance.now() - start) / 1000);
  new MutationObserver((_, observer) => {
    if (document.body.ariaBusy === "true") return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(done));
  }).observe(document.body, { attributes: true });
  location.hash = state;
})"""
ACTIVE = 32
SPARSE_WIDTH = 24_576


def rows(count):
    """Distinct sentences of the bundled ones' length: the start of one, and the end of another."""
    from layerbank import data

    table = data.read("verb-nouns").table
    ends = [text.split() for text in data.read("idioms").table["literal_1"]]
    draw = random.Random(0)
    made = {}
    while len(made) < count:
        start = table.iloc[draw.randrange(len(table))]
        end = draw.choice(ends)
        text = " ".join([*start["sentence"].split()[:6], *end[len(end) // 2 :]])
        made[text] = {"sentence": text, "source": start["idiom"]}
    return list(made.values())


def sparse_features(vectors, layer):
    """As wide and as sparse as an autoencoder's: the largest dimensions, spread out."""
    from scipy.sparse import csr_array

    largest = np.argpartition(-vectors, ACTIVE)[:, :ACTIVE]
    values = np.take_along_axis(vectors, largest, axis=1)
    columns = largest * (SPARSE_WIDTH // vectors.shape[1])
    starts = np.arange(len(vectors) + 1) * ACTIVE
    return csr_array((values.ravel(), columns.ravel(), starts), (len(vectors), SPARSE_WIDTH))


def make(store, model, count, only_features):
    from layerbank.extract import extract
    from layerbank.store import derive

    table = rows(count)
    if not only_features:
        extract(table, store, [model], name="generated")
    extract(table, store, [model], name="generated", sites=["neurons"], layers=[1])
    derive(store, sparse_features, name="sparse", layers=[1])


def time_views(change, count):
    draw = random.Random(0)
    others = [change(f"row={row}", ".lines") for row in draw.sample(range(1, count), 20)]
    heads = [f"row=1&layer={layer}&head={head}" for layer in (1, 2) for head in range(1, 11)]
    times = {"Another row": others, "Another head": [change(state, ".lines") for state in heads]}
    words = [f"view=neighbours&row={draw.randrange(count)}&word=0&layer={n}" for n in range(7)]
    first, *later = [change(state, ".neighbours li") for state in words]
    times |= {"Neighbours, first": [first], "Neighbours, later": later}
    first, *later = [change(f"view=map&layer={n}", ".points") for n in (3, 4, 5, 2, 1)]
    return times | {"Map, first": [first], "Map, next layer": later}


def time_features(page, change, count, site):
    """Click a token, choose its most active feature, and open an example of that."""
    listing, choosing, opening = [], [], []
    for rank, row in enumerate(random.Random(site).sample(range(count), 5)):
        state = f"view=features&site={site}&layer=1&row={row}&position=2"
        listing.append(change(state, ".active button"))
        dimension = page.locator(".dimension").nth(rank).inner_text().lstrip("#")
        choosing.append(change(f"{state}&feature={site}:1:{dimension}", ".examples a"))
        link = page.locator(".examples a").last.get_attribute("href")
        opening.append(change(link, ".examples [aria-current]"))
    return {
        f"Features ({site}), at a token": listing,
        f"Features ({site}), examples of one": choosing,
        f"Features ({site}), open an example": opening,
    }


@contextmanager
def served(store):
    """The address of a new server."""
    command = [sys.executable, "-m", "layerbank", "explore", store, "--port", "0", "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def visit(browser, store, count, only_features):
    """The seconds of each action, on a new server and in a new tab. Nothing is asked twice."""
    window = {"width": 1440, "height": 900}
    with browser.new_page(viewport=window) as page, served(store) as address:

        def change(state, shown):
            seconds = page.evaluate(CHANGE, state)
            assert page.locator(shown).count(), page.inner_text("main")
            return seconds

        start = time.perf_counter()
        page.goto(address, wait_until="commit")
        page.wait_for_selector(".lines")
        times = {"First view": [time.perf_counter() - start]}
        if not only_features:
            times |= time_views(change, count)
        for site in ("neurons", "sparse"):
            times |= time_features(page, change, count, site)
        words = [f"view=neighbours&site=sparse&layer=1&row={row}&word=0" for row in (1, 2)]
        times["Neighbours (sparse)"] = [change(state, ".neighbours li") for state in words]
        return times


def main(arguments):
    parser = harness.parser(__doc__)
    parser.add_argument("-m", "--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--sentences", type=int, default=10_000)
    parser.add_argument(
        "--store", type=Path, help="keep the store here, and use it again if it is there"
    )
    parser.add_argument(
        "--features", action="store_true", help="time only that view, which needs only one layer"
    )
    options = parser.parse_args(arguments)
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        return print("Not run: there is no chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        store = options.store or Path(folder, "explore.zarr")
        if not store.exists():
            harness.fresh(make, store, options.model, options.sentences, options.features)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
            runs = [
                visit(browser, store, options.sentences, options.features)
                for _ in range(options.runs)
            ]
    times = {action: [seconds for run in runs for seconds in run[action]] for action in runs[0]}
    harness.print_table(
        ["Action", "Median, ms", "Slowest, ms", "Times"],
        [
            [name, f"{median(taken) * 1e3:,.0f}", f"{max(taken) * 1e3:,.0f}", len(taken)]
            for name, taken in times.items()
        ],
    )
