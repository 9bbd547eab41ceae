import numpy as np
import pytest

from layerbank.classify._scores import are_bio, span_f1


def score(true, found):
    """Sentences end with |."""
    positions = np.concatenate([np.arange(len(part.split())) for part in true.split("|")])
    true, found = (text.replace("|", " ").split() for text in (true, found))
    classes = sorted({*true, *found})
    return span_f1(*(np.array(list(map(classes.index, own))) for own in (true, found)), classes, positions)


@pytest.mark.parametrize(
    ("true", "found", "expected"),
    [
        ("B-PER I-PER O B-LOC", "B-PER I-PER O B-LOC", 1),
        ("B-PER I-PER O B-LOC", "B-PER O O B-LOC", 2 / 4),  # a span must end where it should
        ("B-PER I-PER O B-LOC", "I-PER I-PER O I-LOC", 1),  # conlleval lets I open a span
        ("B-PER I-PER O B-LOC", "B-PER B-PER O B-LOC", 2 / 5),
        ("B-PER I-PER O B-LOC", "B-PER I-LOC O O", 0),
        ("O B-PER | B-PER O", "O B-PER | I-PER O", 1),  # no span crosses sentences
        ("B-X | B-X", "I-X | I-X", 1),
        ("B-X E-X S-X", "B-X I-X B-X", 1),
        ("B I O B", "B I O O", 2 / 3),
        ("O O", "O O", 0),
    ],
)
def test_spans_are_counted_as_conlleval_counts_them(true, found, expected):
    assert score(true, found) == pytest.approx(expected)


def test_parts_of_speech_are_not_bio_tags():
    assert are_bio(["B-PER", "I-PER", "O"]) and are_bio(["B", "I", "O"])
    assert not any(map(are_bio, (["INTJ", "SYM"], ["O", "S"], ["B-PER", "NOUN"])))
