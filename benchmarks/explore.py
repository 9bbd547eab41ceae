"""How long the page of `layerbank explore` takes in Chromium, from an action to its frame."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import harness

FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-first-run", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Sets the address, as every control does, and resolves after the frame that follows the drawing.
CHANGE = """state => new Promise(resolve => {
  const start = performance.now(), done = () => resolve((performance.now() - start) / 1000);
  new MutationObserver((_, observer) => {
    if (document.body.ariaBusy === "true") return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(done));
  }).observe(document.body, { attributes: true });
  location.hash = state;
})"""


def rows(count):
    """Distinct sentences of the bundled ones' length: the start of one, and the end of another."""
    from layerbank import data

    table, draw, made = data.read("verb-nouns").table, random.Random(0), {}
    ends = [text.split() for text in data.read("idioms").table["literal_1"]]
    while len(made) < count:
        start, end = table.iloc[draw.randrange(len(table))], draw.choice(ends)
        text = " ".join([*start["sentence"].split()[:6], *end[len(end) // 2 :]])
        made[text] = {"sentence": text, "source": start["idiom"]}
    return list(made.values())


def make(store, model, count):
    from layerbank.extract import extract

    extract(rows(count), store, [model], name="generated")


def visit(browser, store, count):
    """The seconds of each action, on a new server and in a new tab. Nothing is asked twice."""
    page, draw = browser.new_page(viewport={"width": 1440, "height": 900}), random.Random(0)

    def change(state, shown):
        seconds = page.evaluate(CHANGE, state)
        assert page.locator(shown).count(), page.inner_text("main")
        return seconds

    command = [
        sys.executable,
        "-m",
        "layerbank",
        "explore",
        str(store),
        "--port",
        "0",
        "--no-browser",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            address, start = server.stdout.readline().strip(), time.perf_counter()
            page.goto(address, wait_until="commit")
            page.wait_for_selector(".lines")
            times = {"First view": [time.perf_counter() - start]}
            times["Another row"] = [
                change(f"row={row}", ".lines") for row in draw.sample(range(1, count), 20)
            ]
            heads = [
                f"row=1&layer={layer}&head={head}" for layer in (1, 2) for head in range(1, 11)
            ]
            times["Another head"] = [change(state, ".lines") for state in heads]
            words = [
                f"view=neighbours&row={draw.randrange(count)}&word=0&layer={n}" for n in range(7)
            ]
            first, *later = [change(state, ".neighbours li") for state in words]
            times |= {"Neighbours, first": [first], "Neighbours, later": later}
            first, *later = [change(f"view=map&layer={n}", ".points") for n in (3, 4, 5, 2, 1)]
            return times | {"Map, first": [first], "Map, next layer": later}
        finally:
            page.close()
            server.terminate()


def main(arguments):
    parser = harness.parser(__doc__)
    parser.add_argument("-m", "--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--sentences", type=int, default=10_000)
    parser.add_argument(
        "--store", type=Path, help="keep the store here, and use it again if it is there"
    )
    options = parser.parse_args(arguments)
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        return print("Not run: there is no chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        store = options.store or Path(folder, "explore.zarr")
        if not store.exists():
            harness.fresh(make, store, options.model, options.sentences)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
            runs = [visit(browser, store, options.sentences) for _ in range(options.runs)]
    times = {action: [seconds for run in runs for seconds in run[action]] for action in runs[0]}
    harness.print_table(
        ["Action", "Median, ms", "Slowest, ms", "Times"],
        [
            [name, f"{median(taken) * 1e3:,.0f}", f"{max(taken) * 1e3:,.0f}", len(taken)]
            for name, taken in times.items()
        ],
    )
