import numpy as np
import pandas as pd
import pytest

from layerbank.data import read
from layerbank.data.schema import CONTEXT
from layerbank.errors import LayerbankError
from layerbank.results.groups import sentence_codes
from tests.classify.problems import final_split, make_splits


def splits_of(table, split, group="idiom", seeds=2, **options):
    return make_splits(table, pd.factorize(table["label"])[0], split, group, seeds, **options)


@pytest.fixture(scope="module")
def verb_nouns():
    return read("verb-nouns").table


def assert_zero_shot(table, words):
    """`words` gives each idiom's verb and noun, without the help of the code under test."""
    for split in splits_of(table, "zero-shot"):
        assert sorted(split.names) == sorted(words)
        for index, idiom in enumerate(split.names):
            fold = split[index]
            assert list(fold.test) == list(np.flatnonzero(table["idiom"] == idiom))
            unrelated = [not set(words[idiom]) & set(words[other]) for other in table["idiom"]]
            assert sorted([*fold.train, *fold.dev]) == list(np.flatnonzero(unrelated))


def test_no_test_idioms_verb_or_noun_reaches_its_training_fold(verb_nouns):
    assert_zero_shot(verb_nouns, {idiom: idiom.split() for idiom in verb_nouns["idiom"]})


def test_nor_does_it_in_japanese_read_from_openmwe(tmp_path):
    idioms = [
        ("足", "洗う", "洗った"),
        ("足", "引く", "引いた"),
        ("手", "引く", "引かない"),
        ("腹", "割る", "割って"),
        ("油", "売る", "売った"),
    ]
    for number, (noun, verb, inflected) in enumerate(idioms):
        lines = [
            f"{'IL'[row % 2]} {number:04} {noun}を{verb} 彼は{row}日に<{noun}を><{inflected}。>\n"
            for row in range(10)
        ]
        (tmp_path / f"{number:04}").write_text("".join(lines), encoding="euc-jp")
    table = read(tmp_path, format="openmwe").table
    assert_zero_shot(table, {f"{noun}を{verb}": (noun, verb) for noun, verb, _ in idioms})


def test_lemmas_that_were_not_split_into_words_draw_a_warning(verb_nouns):
    warnings = []
    splits_of(verb_nouns, "zero-shot", warn=warnings.append)
    assert not warnings
    joined = verb_nouns.assign(lemmas=verb_nouns["idiom"].str.replace(" ", ""))
    splits_of(joined, "zero-shot", warn=warnings.append)
    assert "single lemma" in warnings[0]


def test_a_fifth_of_the_groups_develop_and_seeds_differ(verb_nouns):
    first, second = splits_of(verb_nouns, "zero-shot")
    for fold in [*first, final_split(verb_nouns, 0)[0]]:
        assert not set(verb_nouns["idiom"][fold.dev]) & set(verb_nouns["idiom"][fold.train])
    assert verb_nouns["idiom"][first.whole.dev].nunique() == 5  # of 26
    assert set(first[0].dev) != set(second[0].dev)


def test_with_few_groups_a_fifth_of_each_develops(verb_nouns):
    table = verb_nouns[verb_nouns["idiom"].isin(verb_nouns["idiom"].unique()[:3])]
    for fold in splits_of(table.reset_index(drop=True), "by-group")[0]:
        assert len(fold.dev) / len(fold.seen) == pytest.approx(0.2, abs=0.01)


def dialogue(prompts, replies):
    table = pd.DataFrame({CONTEXT: [f"prompt {n}" for n in prompts]})
    table["sentence"] = [f"reply {n}" for n in replies]
    return table.assign(
        label=["ab"[n % 2] for n in prompts], speaker=[f"s{n % 3}" for n in table.index]
    )


def roles_of(values, fold):
    return [set(values[rows]) for rows in (fold.train, fold.dev, fold.test)]


def test_a_context_has_one_role_in_a_random_fold_and_in_a_saved_classifier():
    table = dialogue(np.arange(200) // 5, range(200))
    for fold in [*splits_of(table, "random", "")[0], final_split(table, 0)[0]]:
        assert sum(map(len, roles_of(table[CONTEXT], fold))) == 40


@pytest.mark.parametrize(("split", "group"), [("random", ""), ("by-group", "speaker")])
@pytest.mark.parametrize(
    ("prompts", "replies"),
    [(range(100), [0] * 100), ([0] * 100, range(100))],
    ids=["reply", "prompt"],
)
def test_a_fixed_reply_or_a_common_prompt_links_nothing(prompts, replies, split, group):
    for fold in splits_of(dialogue(prompts, replies), split, group)[0]:
        assert len(fold.seen) + len(fold.test) == 100 and 15 < len(fold.test) < 35


def test_groups_that_answer_the_same_prompts_can_be_held_out():
    for fold in splits_of(dialogue(np.arange(120) // 3, range(120)), "by-group", "speaker")[0]:
        assert (len(fold.seen), len(fold.test)) == (80, 40)


def test_every_reply_to_every_prompt_needs_a_group_and_then_has_a_split():
    table = dialogue(np.arange(144) // 12, np.arange(144) % 12)
    with pytest.raises(LayerbankError, match="--group"):
        splits_of(table, "random", "")
    for fold in splits_of(table, "by-group", CONTEXT)[0]:
        assert sum(map(len, roles_of(table[CONTEXT], fold))) == 12 and len(fold.seen) == 132


def test_random_folds_are_stratified_and_keep_identical_sentences_together():
    table = pd.DataFrame(
        {"sentence": [f"s{n // 2}" for n in range(200)], "label": ["a"] * 160 + ["b"] * 40}
    )
    for split in splits_of(table, "random", ""):
        assert len(split) == 5
        assert list(split.tested) == list(range(200))
        for index in range(5):
            fold = split[index]
            train, dev, test = (
                set(table["sentence"][rows]) for rows in (fold.train, fold.dev, fold.test)
            )
            assert len(train) + len(dev) + len(test) == 100
            assert np.mean(table["label"][fold.test] == "b") == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("parts", "sizes"),
    [
        (["Train"] * 10 + ["validation"] * 4 + ["test"] * 3 + ["other"] * 3, (10, 4, 3)),
        (["train"] * 15 + ["test"] * 5, (12, 3, 5)),
        (["train"] * 15 + ["dev"] * 5, (12, 3, 5)),
    ],
)
def test_a_corpus_own_split(parts, sizes):
    table = pd.DataFrame(
        {"sentence": list("abcdefghijklmnopqrst"), "label": ["a", "b"] * 10, "part": parts}
    )
    fold = splits_of(table, "column:part", "")[0][0]
    assert (len(fold.train), len(fold.dev), len(fold.test)) == sizes
    assert set(table["part"][fold.train].str.lower()) == {"train"}
    assert not set(fold.test) & {*fold.train, *fold.dev}


@pytest.mark.parametrize(
    "spellings",
    [
        [
            'She said, "don\'t".',
            "she said \u201cdon\u2019t\u201d",
            "SHE  SAID , `` do n\u02bct ''!",
        ],
        ["Café Straße", "Cafe\u0301\u00a0STRASSE", "cafe stras\u00adse\u200b…"],
        ["ガスが出た。", "ｶﾞｽ が 出た", "「カ\u3099スか\u3099出た」"],
        ["ILIK İÇ", "ılık iç"],
    ],
)
def test_a_retyped_sentence_is_the_same(spellings):
    assert set(sentence_codes(spellings)) == {0}


def test_other_words_make_another_sentence():
    different = ["ガス", "カス", "कल", "काल", "C", "C++", "good 🙂", "good 🙁", "row 1", "row 2"]
    assert list(sentence_codes(different)) == list(range(10))


@pytest.fixture(scope="module")
def retyped():
    """150 sentences, each under three of 30 idioms and in three spellings."""
    rows = [
        {
            "sentence": spelling.format(number),
            "number": number,
            "idiom": f"idiom{(number + 7 * copy) % 30}",
            "label": "ab"[number % 2],
            "part": "train" if number < 120 else "test",
        }
        for copy, spelling in enumerate(["It's row {}.", "IT\u2019S  ROW {}", "'it s row {} !'"])
        for number in range(150)
    ]
    return pd.DataFrame(rows).assign(lemmas=lambda table: table["idiom"])


@pytest.mark.parametrize("split", ["zero-shot", "by-group", "random", "column:part", "saved"])
def test_no_sentence_has_two_roles_and_no_other_row_is_lost(retyped, split):
    for each in [final_split(retyped, 0)] if split == "saved" else splits_of(retyped, split):
        for index in range(len(each)):
            fold = each[index]
            train, dev, test = (
                set(retyped["number"][rows]) for rows in (fold.train, fold.dev, fold.test)
            )
            assert len(train) + len(dev) + len(test) == len(train | dev | test) == 150
            assert len(fold.train) == 3 * len(train)


def test_a_corpus_own_leaks_are_kept_with_a_warning(retyped):
    table, warnings = retyped.assign(part=np.repeat(["train", "dev", "test"], 150)), []
    fold = splits_of(table, "column:part", warn=warnings.append)[0][0]
    assert (len(fold.train), len(fold.dev), len(fold.test)) == (150, 150, 150)
    assert (
        "150 scored rows have a sentence" in warnings[0] and "150 development rows" in warnings[1]
    )


def test_groups_that_only_repeat_each_other_are_refused(retyped):
    with pytest.raises(LayerbankError, match="300 were left out for sharing a sentence"):
        splits_of(retyped.assign(idiom=np.repeat(list("xyz"), 150)), "by-group")


def test_a_fold_with_nothing_to_train_on_is_refused(verb_nouns):
    with pytest.raises(LayerbankError, match="0 training"):
        splits_of(verb_nouns.assign(lemmas="the"), "zero-shot")
