"""Acting on the page in a browser, and reading it."""

import re
from contextlib import contextmanager

import numpy as np

USUAL_WINDOW = {"width": 1280, "height": 800}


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


def in_sight(page, selector):
    """Whether the element's middle is on the screen, with no bar or readout over it."""
    script = """node => {
      const { x, y, width, height } = node.getBoundingClientRect();
      const over = document.elementFromPoint(x + width / 2, y + height / 2);
      return Boolean(over?.closest(node.matches(".readout") ? ".readout" : "[role=application]"));
    }"""
    return page.locator(selector).evaluate(script)


def saved(page, ending):
    with page.expect_download() as download:
        page.click(f"#save-{ending}")
    return download.value.path()


def boxes(page, selector):
    return [element.bounding_box() for element in page.locator(selector).all()]


@contextmanager
def window(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    try:
        yield
    finally:
        page.set_viewport_size(USUAL_WINDOW)
