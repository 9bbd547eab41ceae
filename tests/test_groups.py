import pandas as pd
import pytest

import layerbank
from layerbank.errors import LayerbankError
from layerbank.results.groups import groups


def groups_of(group=None, context=None, **columns):
    dataset = layerbank.data.read(pd.DataFrame(columns), context=context)
    return groups(dataset.table, dataset.schema, group).tolist()


def distinct(count, kind="Sentence"):
    return [f"{kind} {number}." for number in range(count)]


@pytest.mark.parametrize(
    ("idioms", "expected"),
    [
        (["Hit it", "", "hit  it", "b", ""], [0, 1, 0, 2, 1]),
        (["a"] * 5, [0, 1, 2, 0, 1]),
        ([""] * 5, [0, 1, 2, 0, 1]),
    ],
)
def test_a_group_is_an_idiom_or_else_a_sentence_however_retyped(idioms, expected):
    assert groups_of(sentence=["One.", "Two", "Three", "one", "“two”"], idiom=idioms) == expected


def test_a_named_column_comes_before_the_idioms():
    columns = {"sentence": distinct(4), "idiom": list("aabb"), "Speaker": ["x", "y", "x", ""]}
    assert groups_of("speaker", **columns) == [0, 1, 0, 2]


def test_rows_are_linked_through_sentences_of_either_column_and_through_contexts():
    first = distinct(12)
    second = [first[1], *distinct(11, "Other")]
    prompts = distinct(12, "Prompt")
    prompts[2] = prompts[1]
    found = groups_of(sentence=first, sentence_2=second, prompt=prompts, context="prompt")
    assert found == [0, 0, 0, *range(1, 10)]


def test_a_common_prompt_or_a_fixed_reply_links_nothing():
    for sentences, prompts in ((distinct(100), "Go on."), ("Yes.", distinct(100, "Prompt"))):
        assert groups_of(sentence=sentences, prompt=prompts, context="prompt") == list(range(100))


def test_links_that_join_most_rows_ask_for_a_group():
    chain = {"sentence": distinct(21)[:-1], "sentence_2": distinct(21)[1:]}
    with pytest.raises(LayerbankError, match=r"link 20 of the 20 rows.*--group"):
        groups_of(**chain)
    assert groups_of("id", **chain) == list(range(20))
