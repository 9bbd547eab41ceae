import numpy as np
import pytest
from scipy.spatial.distance import cdist

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.store import _vectors


def every_word(view, layer):
    return {
        (i, word): vector
        for i in np.flatnonzero(view.valid).tolist()
        for word, vector in enumerate(view.words(i, [layer])[0])
        if not np.isnan(vector).any()
    }


@pytest.fixture(params=["tiny-bert", "tiny-gpt2"])
def in_blocks(request, explored, monkeypatch):
    monkeypatch.setattr(_vectors, "_PART_BYTES", 4 * 32 * 300)
    return layerbank.open(explored).view(request.param, "main")


@pytest.mark.parametrize("k", [7, 10_000])
def test_neighbours_are_scipys_closest_without_the_word_itself(in_blocks, k):
    view = in_blocks.take(np.arange(len(in_blocks))[::-1])
    i, others = len(view) - 1, every_word(view, 3)
    chosen = others.pop((i, 3))
    cosines = dict(
        zip(others, 1 - cdist([chosen], list(others.values()), "cosine")[0], strict=True)
    )
    found = view.neighbours(-1, 3, 3, k)
    assert list(found) == ["row", "word", "text", "cosine"]
    np.testing.assert_allclose(
        found["cosine"], sorted(cosines.values(), reverse=True)[:k], atol=1e-5
    )
    for row, word, text, cosine in found.itertuples(index=False):
        assert cosine == pytest.approx(cosines.pop((row, word)), abs=1e-5)
        assert text == view.table["sentence"][row].split()[word]


def test_a_repeated_sentence_is_a_neighbour_and_ties_go_by_row(view):
    found = view.take([0, 1, 0, 0, 0]).neighbours(2, 1, 2, 3)
    assert found[["row", "word", "text"]].to_numpy().tolist() == [
        [row, 1, "hit"] for row in (0, 3, 4)
    ]
    np.testing.assert_allclose(found["cosine"], 1, atol=1e-6)


def test_the_only_word_has_no_neighbours(view):
    assert view.take([3]).neighbours(0, 0, 1).shape == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((60, 0, 1), "no row 60"),
        ((5, 0, 1), "Row 5 has no features"),
        ((0, 6, 1), "no word 6"),
        ((6, 1, 1), "has no vector"),
        ((0, 0, 4), "cannot be read"),
        ((0, 0, 1, 0), "k must be"),
    ],
)
def test_a_bad_question_names_its_cause(view, arguments, cause):
    with pytest.raises(LayerbankError, match=cause):
        view.neighbours(*arguments)


def test_a_store_without_token_states_gives_the_command(explored):
    with pytest.raises(MissingFeatureError, match="layerbank extract"):
        layerbank.open(explored).view(dataset="slim").neighbours(0, 0, 1)
