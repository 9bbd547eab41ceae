import logging

import numpy as np
import pandas as pd
import pytest

from layerbank.classify._folds import choose_split, make_splits
from layerbank.classify._rows import encode_labels
from layerbank.data import read
from layerbank.errors import LayerbankError


def splits_of(table, split, group="idiom", seeds=2):
    return make_splits(table, encode_labels(table["label"])[1], split, group, seeds)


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


def test_lemmas_that_leave_nothing_out_draw_a_warning(verb_nouns, caplog):
    splits_of(verb_nouns.assign(lemmas=verb_nouns["idiom"].str.replace(" ", "")), "zero-shot")
    assert [r.levelno for r in caplog.records if "no two idioms share" in r.message] == [logging.WARNING]


def test_a_fifth_of_each_folds_rows_develop_and_seeds_differ(verb_nouns):
    first, second = splits_of(verb_nouns, "zero-shot")
    for index in range(len(first)):
        fold = first[index]
        assert len(fold.dev) / (len(fold.dev) + len(fold.train)) == pytest.approx(0.2, abs=0.01)
    assert set(first[0].dev) != set(second[0].dev)


def test_random_folds_are_stratified_and_keep_identical_sentences_together():
    table = pd.DataFrame({"sentence": [f"s{n // 2}" for n in range(200)], "label": ["a"] * 160 + ["b"] * 40})
    for split in splits_of(table, "random", ""):
        assert len(split) == 5
        assert list(split.tested) == list(range(200))
        for index in range(5):
            fold = split[index]
            train, dev, test = (set(table["sentence"][rows]) for rows in (fold.train, fold.dev, fold.test))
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
    table = pd.DataFrame({"sentence": list("abcdefghijklmnopqrst"), "label": ["a", "b"] * 10, "part": parts})
    fold = splits_of(table, "column:part", "")[0][0]
    assert (len(fold.train), len(fold.dev), len(fold.test)) == sizes
    assert set(table["part"][fold.train].str.lower()) == {"train"}
    assert not set(fold.test) & {*fold.train, *fold.dev}


def test_defaults_follow_the_columns(verb_nouns):
    plain = verb_nouns[["sentence", "label", "target"]]
    assert choose_split(verb_nouns, None, None) == ("zero-shot", "idiom")
    assert choose_split(verb_nouns, "random", None) == ("random", "")
    assert choose_split(plain, None, None) == ("random", "")
    assert choose_split(plain, None, "Target") == ("by-group", "target")


def test_a_fold_with_nothing_to_train_on_is_refused(verb_nouns):
    with pytest.raises(LayerbankError, match="0 training"):
        splits_of(verb_nouns.assign(lemmas="the"), "zero-shot")


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["0.25", "0.5", "NA"] * 4, "continuous"), (["a"] * 9, "two classes"), (list("abcdefg"), "7 different")],
)
def test_labels_that_are_not_classes_are_refused(cells, message):
    with pytest.raises(LayerbankError, match=message):
        encode_labels(pd.Series(cells, name="rating"))


def test_whole_numbers_are_classes():
    classes, labels = encode_labels(pd.Series(["1.0", "0.0", "1.0", "0.0"]))
    assert (classes, list(labels)) == (["0.0", "1.0"], [1, 0, 1, 0])
