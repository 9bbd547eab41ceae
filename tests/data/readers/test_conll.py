"""CoNLL-U, and files with a word a line."""

from pathlib import Path

import pandas as pd
import pytest

from layerbank.data import read
from layerbank.data.schema import word_columns
from layerbank.data.table import as_list, parse_spans
from layerbank.errors import LayerbankError

FIXTURES = Path(__file__).parents[2] / "fixtures"
CONLLU, CONLL = ((FIXTURES / name).read_text() for name in ("words.conllu", "words.conll"))


def words(table):
    rows = zip(table["sentence"], table["word_spans"], strict=True)
    return [[text[start:end] for start, end in parse_spans(cell)] for text, cell in rows]


def saved(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content, newline="")
    return read(tmp_path / name, **options)


def test_conllu_gives_the_text_its_words_and_their_columns():
    dataset = read(FIXTURES / "words.conllu")
    table = dataset.table
    assert dataset.has_words and not dataset.bad_rows and not dataset.notes
    assert table["sentence"].tolist() == [
        "She didn't spill the beans.",
        "Sie geht zum Markt, er nicht.",
    ]
    assert words(table) == [
        ["She", "did", "n't", "spill", "the", "beans", "."],
        ["Sie", "geht", "zum", "zum", "Markt", ",", "er", "nicht", "."],
    ]
    assert word_columns(table) == ["form", "lemma", "upos", "xpos", "feats", "head", "deprel"]
    assert as_list(table["upos"][0]) == ["PRON", "AUX", "PART", "VERB", "DET", "NOUN", "PUNCT"]
    assert as_list(table["form"][1])[2:4] == ["zu", "dem"]
    assert as_list(table["head"][1]) == list("205527272")


@pytest.mark.parametrize(
    "content",
    [
        CONLLU.replace("\n", "\r\n").rstrip(),
        CONLLU.replace("\t", "  "),
        CONLLU.replace("\n\n# sent", "\n \t\n\n\ufeff# sent"),
        "".join(line for line in CONLLU.splitlines(keepends=True) if not line.startswith("#")),
        CONLLU.replace("# text = She", "# text = He"),
    ],
    ids=["windows", "spaces", "joined", "no comments", "another text"],
)
def test_conllu_as_people_save_it_reads_the_same(tmp_path, content):
    dataset = saved(tmp_path, "a.conllu", content)
    pd.testing.assert_frame_equal(dataset.table, read(FIXTURES / "words.conllu").table)
    assert bool(dataset.notes) == ("text = He" in content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONLLU.replace("\n\n", "\n"), "line 14: found word 1 where word 8 belongs"),
        (CONLLU.replace("\tNN\t", "\t"), "line 20: expected CoNLL-U"),
        (CONLLU[: CONLLU.index("3\tn't")], "line 6: the sentence ends before word 3"),
        (CONLL, 'format="conll"'),
        ("# text = only comments\n", "has no rows"),
    ],
    ids=["no blank line", "a field short", "cut off", "conll", "empty"],
)
def test_broken_conllu_is_refused_by_its_line(tmp_path, content, message):
    with pytest.raises(LayerbankError, match=message):
        saved(tmp_path, "a.conllu", content)


@pytest.mark.parametrize(
    "content",
    [
        CONLL,
        CONLL.replace(" ", "\t").replace("\n", "\t\r\n"),
        CONLL.replace("She", "# id = 1\n# text = She hit the roof.\nShe"),
        CONLL.replace(" ", "\t").replace("She", "# a comment here\nShe"),
        "word pos tag\n" + CONLL,
    ],
    ids=["plain", "tabs", "settings", "comment", "header"],
)
def test_conll_gives_the_last_column_as_tag(tmp_path, content):
    dataset = saved(tmp_path, "a.conll", content)
    assert words(dataset.table) == [
        ["She", "hit", "the", "roof", "."],
        ["#", "1", "said", '"', "no", "dice"],
    ]
    assert as_list(dataset.table["tag"][1]) == ["O", "O", "O", "O", "B-IDIOM", "I-IDIOM"]
    assert dataset.has_words and not dataset.bad_rows


def test_header_names_the_columns_of_conll(tmp_path):
    table = read(FIXTURES / "words.conll", header="word,pos,label").table
    assert word_columns(table) == ["label", "pos"]
    assert as_list(table["pos"][0]) == ["PRP", "VBD", "DT", "NN", "."]
    numbered = "1\tNew York\tB\n2\t10\u00a0000\tO\n"
    with pytest.raises(LayerbankError, match="holds numbers"):
        saved(tmp_path, "a.conll", numbered)
    table = saved(tmp_path, "a.conll", numbered, header="_,word,tag").table
    assert words(table) == [["New York", "10\u00a0000"]]
    for header, message in (
        ("word,tag", "names 2 columns"),
        ("word,pos,target", "cannot be named 'target'"),
    ):
        with pytest.raises(LayerbankError, match=message):
            read(FIXTURES / "words.conll", header=header)


def test_a_line_without_its_tag_is_a_bad_row(tmp_path):
    (bad,) = saved(tmp_path, "a.conll", CONLL.replace("no DT B-IDIOM", "no DT")).bad_rows
    assert (bad.row, bad.reason) == (1, "line 13 has 2 columns and the other lines have 3")


def test_tagged_words_in_a_txt_file_get_a_hint(tmp_path):
    with pytest.raises(LayerbankError, match='format="conll"; or format="txt"'):
        saved(tmp_path, "a.txt", CONLL)
    assert len(read(tmp_path / "a.txt", format="conll").table) == 2
    for content in (CONLL.replace(" ", "\t"), CONLLU):
        with pytest.raises(LayerbankError, match='format="conll", conllu'):
            saved(tmp_path, "a.txt", content)
    assert saved(tmp_path, "a.txt", "a\tb\n", format="txt").table["sentence"].tolist() == ["a\tb"]


@pytest.mark.parametrize(
    ("name", "options", "sentences"),
    [
        ("id-line.conll", {}, ["the nile floods", "we swam"]),
        (
            "source-line.tsv",
            {"format": "conll", "header": "_,word,tag,inner"},
            ["Linz liegt dort", "Er ging"],
        ),
        ("tag-first.bio", {"header": "tag,word"}, ["find a thai place", "any cheap diners"]),
    ],
)
def test_comments_and_tags_are_not_taken_for_words(name, options, sentences):
    dataset = read(FIXTURES / "awkward" / name, **options)
    assert dataset.table["sentence"].tolist() == sentences and not dataset.bad_rows


@pytest.mark.parametrize(
    ("name", "message"),
    [("tag-first.bio", 'header="tag,word"'), ("pipes.iob", "tags joined to the words")],
)
def test_another_layout_is_refused_by_name(name, message):
    with pytest.raises(LayerbankError, match=message):
        read(FIXTURES / "awkward" / name)


def test_conllu_plus_has_the_columns_that_it_names(tmp_path):
    table = read(FIXTURES / "awkward/plus.cupt").table
    assert table["sentence"].tolist() == ["Tiró la toalla al final"]
    assert as_list(table["form"][0]) == ["Tiró", "la", "toalla", "a", "el", "final"]
    assert as_list(table["parseme:mwe"][0]) == ["1:VID", "1", "1", "*", "*", "*"]
    table = saved(
        tmp_path, "a.conllup", "# global.columns = ID UPOS FORM\r1\tX\tHi\r2\tY\tyou\r"
    ).table
    assert words(table) == [["Hi", "you"]] and word_columns(table) == ["upos"]


def test_a_word_of_white_space_costs_only_its_sentence():
    dataset = read(FIXTURES / "awkward/space-word.conllu")
    assert [(bad.id, "white space" in bad.reason) for bad in dataset.bad_rows] == [("1", True)]
    assert words(dataset.table)[1] == ["Fine"] and "upos" in word_columns(dataset.table)


def test_only_space_after_itself_joins_two_words(tmp_path):
    misc = {"a": "CorrectSpaceAfter=No", "lot": "Gloss=much|SpaceAfter=No", "!": "_"}
    lines = [f"{n}\t{word}" + "\t_" * 7 + f"\t{misc[word]}\n" for n, word in enumerate(misc, 1)]
    assert saved(tmp_path, "a.conllu", "".join(lines)).table["sentence"].tolist() == ["a lot!"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "a " * 3_000_000, "columns, and the limit is 1,000"),
        ("a.conll", "a " * 900 + "\n" * 60_000, "cells, and the limit"),
        ("a.conllu", "\n" * 5_000_001, "5,000,001 lines"),
    ],
    ids=["wide", "cells", "lines"],
)
def test_input_past_a_limit_is_refused(tmp_path, name, content, message):
    with pytest.raises(LayerbankError, match=message):
        saved(tmp_path, name, content)


def test_a_blank_line_after_every_word_is_refused(tmp_path):
    with pytest.raises(LayerbankError, match="has one word"):
        saved(tmp_path, "a.conll", "Dogs O\n\nbark O\n")
