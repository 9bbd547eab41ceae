"""The attention view in a browser: what it shows is what `View` gives."""

import numpy as np
import pytest

from tests.explore.browser import assert_shown, boxes, click, in_sight, press, texts, visit, window

pytestmark = pytest.mark.slow


def test_lines_show_the_weights_of_the_head_chosen_by_mouse_or_keys(page, view):
    assert texts(page, ".query text") == view.tokens(0)
    click(page, ".heads .stack svg", position={"x": 24 + 46 * 3 + 20, "y": 20})
    click(page, ".query >> nth=2")
    assert_shown(page, ".weights text", view.attention(0, [1])[0, 3, 2])
    press(page, ".heads .stack svg", "ArrowDown", "ArrowDown", "ArrowLeft")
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
    assert texts(page, ".reading") == [
        f"Strongest: {view.tokens(0)[query]} → [CLS]: {keys[0]:.3f} (hidden)",
        f"To hidden tokens: {keys[0] + keys[-1]:.3f}",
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


def test_the_cursor_and_its_value_stay_in_sight_on_a_long_text_in_a_small_window(page, view):
    with window(page, 1024, 700):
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


@pytest.mark.parametrize("row", [0, 3])
def test_the_matrix_reads_out_its_cells(page, view, row):
    visit(page, f"row={row}&layer=3&head=1&draw=matrix")
    press(page, ".matrix", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight")
    assert (
        texts(page, ".readout")[0].strip().endswith(f": {view.attention(row, [3])[0, 0, 1, 2]:.3f}")
    )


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
    assert texts(page, ".context-share") == [f"{share:.1%} goes to the context"] and share > 0.1
    assert texts(page, ".reading")[1] == f"To the context: {lacking[2]:.3f}"
    click(page, "#row-1")
    assert texts(page, ".context, .context-share") == []


def test_a_conversation_shows_the_system_prompt_that_its_template_adds(page, view):
    talk = view.store.view(dataset="talk")
    opening = "template system: be very cold ↵ user: "
    visit(page, "dataset=talk&layer=2&head=2")
    assert texts(page, ".context p, .sentence") == [opening, "user is it hot", "it is cold"]
    share = 1 - talk.attention(0, [2])[0, 1].sum(axis=1)[~talk.special(0)].mean()
    named = f"{share:.1%} goes to the template and earlier turns"
    assert texts(page, ".context-share") == [named]
    click(page, "#row-1")
    assert texts(page, ".context p") == [opening]
    assert texts(page, ".context-share")[0].endswith("goes to the template's opening")
    click(page, "#row-2")  # whose own system prompt replaces the template's
    template, system = texts(page, ".context p")
    assert "very cold" not in template and system == "system be hot"


def test_words_that_share_a_token_divide_its_weight_and_only_the_target_is_marked(page, view):
    shared = view.store.view(dataset="shared")
    assert shared.token_spans(0) == [(0, 0), (0, 4), (4, 5), (0, 0)]
    visit(page, "dataset=shared&unit=words&layer=1&head=1&token=2")
    assert texts(page, ".query text") == ["[CLS]", "r", "oo", "f", ".", "[SEP]"]
    assert texts(page, ".query text[text-decoration]") == ["oo"]
    first, word, stop, last = shared.attention(0, [1])[0, 0, 1]
    assert_shown(page, ".weights text", [first, *[word / 3] * 3, stop, last])


def test_two_panes_shade_a_heads_thumbnails_on_one_scale(page, view):
    visit(page, "column2=literal_1")
    darkest = """canvas => {
      const side = canvas.width / 4;
      const pixels = canvas.getContext("2d").getImageData(0, 0, side, side).data;
      return Math.min(...pixels.filter((_, at) => at % 4 == 0 && pixels[at + 3]));
    }"""
    reds = [canvas.evaluate(darkest) for canvas in page.locator(".heads canvas").all()]
    peaks = [text.attention(0, [1])[0, 0].max() for text in (view, view.with_column("literal_1"))]
    assert reds[np.argmax(peaks)] < reds[np.argmin(peaks)]


@pytest.mark.parametrize("state", ["", "word=4", "draw=matrix&word2=4"])
def test_two_panes_stay_level_whatever_their_lengths(page, state):
    visit(page, f"row2=3&{state}")
    for selector in (".sentence", ".head h2", ".heads h2", ".lines, .matrix", ".heads .headings"):
        first, second = boxes(page, selector)
        assert first["y"] == pytest.approx(second["y"], abs=1)


def test_a_corpuss_own_words_are_the_buttons_even_where_they_share_a_span(page):
    visit(page, "dataset=words&unit=words&special=hide")
    assert texts(page, ".query text") == texts(page, ".word") == ["腹", "を", "割って", "zum"]
    assert texts(page, "[name=column] option") == ["sentence", "foil"]
    visit(page, "dataset=words&view=neighbours&word=6")
    assert (texts(page, ".found")[0], texts(page, ".number")[0]) == ("zum", "1.000")
