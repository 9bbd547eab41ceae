import json
import random
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from layerbank.data import read
from layerbank.data.table import parse_spans
from layerbank.errors import LayerbankError

CASES = [
    json.loads(line) for line in Path(__file__).with_name("rows.jsonl").read_text().splitlines()
]
BY_KIND = {case["kind"]: case for case in CASES}


def one(sentence, target="", **cells):
    return read([{"sentence": sentence, "target": target, **cells}])


def shown(dataset, column="sentence", spans="spans"):
    """The text with each target in brackets, numbered in the order of the targets."""
    row = dataset.table.iloc[0]
    text = row[column]
    for number, (start, end) in sorted(
        enumerate(parse_spans(row[spans]), 1), key=lambda x: -x[1][0]
    ):
        text = f"{text[:start]}[{number} {text[start:end]}]{text[end:]}"
    return text


@pytest.mark.parametrize(
    "case", [c for c in CASES if "expect_spans" in c], ids=lambda case: case["kind"]
)
def test_awkward_rows_get_the_expected_spans(case):
    dataset = read([case])
    assert not dataset.bad_rows
    assert dataset.table.loc[0, "spans"] == case["expect_spans"]
    assert dataset.table.loc[0, "sentence"] == case["sentence"]


@pytest.mark.parametrize(
    ("kind", "named"), [("target absent", "'bucket'"), ("span outside the text", "10:14")]
)
def test_a_bad_row_stays_in_the_table_and_is_named(kind, named):
    dataset = read([BY_KIND["slash"] | {"id": "a"}, BY_KIND[kind] | {"id": "b"}])
    (bad,) = dataset.bad_rows
    assert (bad.row, bad.id) == (1, "b")
    assert named in bad.reason
    assert dataset.table["spans"].tolist() == ["17:22", ""]


@pytest.mark.parametrize(
    ("kind", "spans"),
    [("target that yields no token (BERT)", "6:7"), ("longer than the model's limit", "3005:3009")],
)
def test_faults_that_depend_on_the_model_are_left_to_it(kind, spans):
    dataset = read([BY_KIND[kind]])
    assert not dataset.bad_rows
    assert dataset.table.loc[0, "spans"] == spans


@pytest.mark.parametrize(
    ("sentence", "target", "cells", "expected"),
    [
        ("He broke the ice.", "break ice", {}, "He [1 broke] the [2 ice]."),
        ("We shot the breeze.", "shoot", {}, "We [1 shot] the breeze."),
        ("I 've a word to say.", "have word", {}, "I [1 've] a [2 word] to say."),
        ("It has lain there.", "lie", {}, "It has [1 lain] there."),
        ("Two feet and a foot.", "foot", {}, "Two feet and a [1 foot]."),
        ("No more selfies.", "selfie", {}, "No more [1 selfies]."),
        ("It won't do, but we won.", "win", {}, "It won't do, but we [1 won]."),
        ("The cat's bowl.", "cat", {}, "The [1 cat]'s bowl."),
        ("An eye for an eye.", "eye eye", {}, "An [1 eye] for an [2 eye]."),
        ("Hit it, then hit the roof.", "hit roof", {}, "Hit it, then [1 hit] the [2 roof]."),
        (
            "A blow to all of those who so bravely blew the whistle.",
            "blow whistle",
            {"idiom": "blow the whistle"},
            "A blow to all of those who so bravely [1 blew] the [2 whistle].",
        ),
        (
            "My heart knew it by heart.",
            "heart",
            {"idiom": "by heart"},
            "My heart knew it by [1 heart].",
        ),
        (
            "Ice cubes broke no ice.",
            "ice",
            {"idiom": "break the ice"},
            "Ice cubes broke no [1 ice].",
        ),
        ("İyi, die STRASSE da.", "straße", {}, "İyi, die [1 STRASSE] da."),
        ("A ﬁne oﬃce here.", "office", {}, "A ﬁne [1 oﬃce] here."),
        ("Under the wea\u00adther.", "weather", {}, "Under the [1 wea\u00adther]."),
        (
            "Eles bateram as botas.",
            "bater bota",
            {"language": "pt-BR"},
            "Eles [1 bateram] as [2 botas].",
        ),
        ("二人は腹を割って話した。", "割る 腹", {}, "二人は[2 腹]を[1 割っ]て話した。"),
        ("手紙を書いて手を切った。", "手", {"idiom": "手を切る"}, "手紙を書いて[1 手]を切った。"),
        ("手紙 と 手 が ある", "手", {}, "手紙 と [1 手] が ある"),
        ("私はiPhoneを買った。", "iphone", {}, "私は[1 iPhone]を買った。"),
        ("그는 발이 넓다.", "발", {}, "그는 [1 발]이 넓다."),
    ],
)
def test_targets_are_located(sentence, target, cells, expected):
    assert shown(one(sentence, target, **cells)) == expected


@pytest.mark.parametrize(
    ("sentence", "target"),
    [
        ("A new category.", "cat"),
        ("The cafe\u0301 shut.", "caf"),
        ("One eye.", "eye eye"),
        ("Hi.", "\u00ad"),
    ],
)
def test_part_of_a_word_or_too_few_words_is_no_match(sentence, target):
    dataset = one(sentence, target)
    assert len(dataset.bad_rows) == 1
    assert dataset.table.loc[0, "spans"] == ""


def test_rows_settled_by_taking_the_first_match_are_counted():
    dataset = one("Ice on ice.", "ice", id="x9")
    assert dataset.table.loc[0, "spans"] == "0:3"
    (note,) = dataset.notes
    assert note.startswith("1 row") and "first" in note and "x9" in note


def test_spans_win_over_target_and_keep_their_order():
    assert (
        shown(one("Ice on ice, so to say.", "ice", spans="7:10 0:3"))
        == "[2 Ice] on [1 ice], so to say."
    )


def test_literal_sentences_are_searched_for_the_words_under_the_spans():
    dataset = one(
        "He got cold feet.", spans="12:16", literal_1="A sore foot.", literal_2="No such word."
    )
    assert shown(dataset, "literal_1", "literal_1_spans") == "A sore [1 foot]."
    assert dataset.table.loc[0, ["spans", "literal_2_spans"]].tolist() == ["12:16", ""]
    assert "literal_2" in dataset.bad_rows[0].reason


@pytest.mark.parametrize("spans", ["4-8-9", "8:4", "3:4", "-1:3", "a:b", "4:", "9" * 5000 + ":1"])
def test_spans_that_make_no_sense_are_bad_rows(spans):
    dataset = one("The plug was pulled.", spans=spans)
    assert "span" in dataset.bad_rows[0].reason
    assert dataset.table.loc[0, "spans"] == ""


@pytest.mark.parametrize("spans", ["04:08", "4:08:00", [[4, 8]], (4, 8)])
def test_spans_survive_spreadsheets_and_come_as_lists(spans):
    assert one("The plug was pulled.", spans=spans).table.loc[0, "spans"] == "4:8"


def test_an_inclusive_end_is_pointed_out():
    assert "inside a word" in one("The plug was pulled.", spans="4:7").notes[0]


@pytest.mark.parametrize(
    ("marks", "text"),
    [
        ("[]", "They [beat] around the [bush]."),
        ("**", "They *beat* around the *bush*."),
        ("<t> </t>", "They <t>beat</t> around the <t>bush</t>."),
    ],
)
def test_marks_become_spans(marks, text):
    dataset = read(
        [{"sentence": text, "paraphrase": text, "literal_1": "Bush fires beat us."}], marks=marks
    )
    assert shown(dataset) == "They [1 beat] around the [2 bush]."
    assert shown(dataset, "literal_1", "literal_1_spans") == "[2 Bush] fires [1 beat] us."
    assert dataset.table.loc[0, "paraphrase"] == "They beat around the bush."


def test_broken_marks_are_bad_rows_and_absent_marks_an_error():
    dataset = read(["a [b] c", "a [b c", "a ]b[ c", "a [] c", "[a [b]]", "no marks"], marks="[]")
    assert [bad.row for bad in dataset.bad_rows] == [1, 2, 3, 4]
    assert dataset.table["spans"].tolist() == ["2:3", "", "", "", "", ""]
    for marks in ("{}", "[", ""):
        with pytest.raises(LayerbankError, match="marks="):
            read(["a [b] c"], marks=marks)


@pytest.mark.parametrize(
    ("cells", "lemmas"),
    [
        ({"sentence": "She blew whistles.", "target": "blew whistles"}, "blow whistle"),
        (
            {"sentence": "I found my feet.", "target": "found feet", "idiom": "find foot"},
            "find foot",
        ),
        ({"sentence": "I found my feet.", "target": "found feet"}, "find found foot"),
        ({"sentence": "We broke ground.", "target": "ground", "idiom": "break ground"}, "ground"),
        ({"sentence": "x", "idiom": "bring (somebody) to one's knees"}, "bring knee"),
        ({"sentence": "x", "idiom": "kick_heels"}, "kick heel"),
        ({"sentence": "Cold feet.", "spans": "5:9"}, "foot"),
        ({"sentence": "Cold feet.", "target": "feet", "lemmas": "my own"}, "my own"),
        ({"sentence": "x", "idiom": "顔に泥を塗る"}, "顔 泥 塗る"),
        ({"sentence": "x", "idiom": "腕が上がる"}, "腕 上がる"),
        ({"sentence": "腹を割って話す", "target": "割って 腹", "idiom": "腹を割る"}, "割る 腹"),
    ],
)
def test_lemmas_are_dictionary_forms(cells, lemmas):
    assert read([cells]).table.loc[0, "lemmas"] == lemmas


def test_conjugated_japanese_without_an_idiom_is_pointed_out():
    assert any("lemmas" in note for note in one("腹を割って話す", "割って 腹").notes)
    assert not any("lemmas" in note for note in one("腹を割って話す", "割る 腹").notes)


def test_limits_make_bad_rows():
    rows = [
        {"sentence": "a" * 1_000_001},
        {"sentence": "w " * 65, "target": "w " * 65},
        {"sentence": "w " * 65, "spans": "0:1 " * 65},
        {"sentence": "w " * 201, "target": "w"},
        {"sentence": "w " * 64, "target": "w " * 64},
    ]
    reasons = [bad.reason for bad in read(rows).bad_rows]
    assert len(reasons) == 4
    assert all(
        limit in reason
        for limit, reason in zip(["1,000,000", "64", "64", "200"], reasons, strict=True)
    )


def test_plain_rows_load_no_lemmatizer():
    code = (
        "import sys; from layerbank.data import read; read(['Just text.']);"
        "assert not {'lemminflect', 'simplemma'} & set(sys.modules);"
        "read([{'sentence': 'He blew it.', 'target': 'blow'}]);"
        "assert not {'simplemma', 'torch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def random_text(rng, length):
    blocks = [(0, 0x250), (0x300, 0x530), (0x900, 0xE80), (0x2000, 0x2200), (0x3000, 0x3400)]
    blocks += [(0xAC00, 0xAD00), (0xFB00, 0x10000), (0x1F300, 0x1F700), (0xE000, 0x110000)]
    return "".join(chr(rng.randrange(*rng.choice(blocks))) for _ in range(length))


def test_a_planted_word_is_found_exactly_among_arbitrary_unicode():
    rng = random.Random(0)
    rows, expected = [], []
    for _ in range(1500):
        word = "".join(rng.choice("bqxzéñüßжλ") for _ in range(rng.randint(6, 9)))
        written = unicodedata.normalize(
            rng.choice(["NFC", "NFD"]), rng.choice([word, word.upper()])
        )
        before = random_text(rng, rng.randint(0, 25)) + rng.choice([". ", " (", " “"])
        rows.append({"sentence": f"{before}{written} {random_text(rng, 20)}", "target": word})
        expected.append(f"{len(before)}:{len(before) + len(written)}")
    assert read(rows).table["spans"].tolist() == expected


def test_any_target_in_any_text_gives_sound_spans_or_a_bad_row():
    rng = random.Random(1)
    rows = []
    for _ in range(1000):
        text = " ".join(random_text(rng, rng.randint(1, 4)) for _ in range(6))
        start = rng.randrange(len(text))
        target = text[start : start + rng.randint(1, 6)]
        rows.append({"sentence": text, "target": target, "idiom": rng.choice(["", text[:9]])})
    dataset = read(rows)
    bad = {row.row for row in dataset.bad_rows}
    assert dataset.table["sentence"].tolist() == [row["sentence"] for row in rows]
    assert 100 < len(bad) < 900
    for number, row in enumerate(dataset.table.itertuples()):
        spans = sorted(parse_spans(row.spans))
        assert len(spans) == (0 if number in bad else len(row.target.split()))
        edges = [0, *(edge for span in spans for edge in span), len(row.sentence)]
        assert edges == sorted(edges) and all(start < end for start, end in spans)


def test_a_german_lemma_keeps_its_spelling():
    case = BY_KIND["German lemma with sharp s"]
    assert sorted(read([case]).table.loc[0, "lemmas"].split()) == case["expect_lemmas"].split()


@pytest.mark.parametrize(
    ("language", "target", "expected"),
    [
        ("de", "stehen Schlauch", "Er [1 stand] auf dem [2 Schlauch] am Stand."),
        ("de", "stehen Schlauch", "Er hat auf dem [2 Schlauch] [1 gestanden]."),
        ("de", "fallen Wasser", "Das Fest [1 fällt] in dem Fall ins [2 Wasser]."),
        ("de", "verlieren Faden", "Sie hat den [2 Faden] [1 verloren]."),
        ("de", "beißen Gras", "Er [1 biß] ins [2 Gras]."),
        ("de", "Fuß", "Mit beiden [1 Füssen]."),
        ("de", "aufbinden Bär", "Man hat ihm einen [2 Bären] [1 aufgebunden]."),
        ("de", "anhalten Atem", "Alle [1 hielten] den [2 Atem] an."),
        ("de", "liegen Boden", "Der am [2 Boden] [1 liegende] Mann."),
        ("fr", "porter chapeau", "Il [1 porte] le [2 chapeau]."),
        ("el", "λόγος", "Για δύο [1 λόγους]."),
        ("tr", "ışık", "Yeşil [1 ışığı] yaktı."),
        ("en", "C", "Not C# but [1 C]."),
        ("en", "C++", "Not C but [1 C++]."),
        ("en", "salt", "Add [1 salt]+pepper."),
        ("en", "kettle", "Our [1 kettles]℠ boil."),
        ("en", "kettle", "A ①[1 kettle]½ boils."),
        ("en", "CO2", "Less [1 CO₂] now."),
    ],
)
def test_forms_are_found_in_other_languages_and_beside_symbols(language, target, expected):
    assert shown(one(re.sub(r"\[\d |\]", "", expected), target, language=language)) == expected


@pytest.mark.parametrize(
    ("sentence", "target"),
    [("Er hielt sich an die Regel.", "anhalten"), ("Wir legen es hin.", "liegen")],
)
def test_another_german_verb_is_no_match(sentence, target):
    assert one(sentence, target, language="de").bad_rows


@pytest.mark.parametrize(
    ("language", "idiom", "lemmas"),
    [
        ("de", "über Bord werfen", "bord werfen"),
        ("German", "von Bord gehen", "bord gehen"),
        ("de", "jdm. auf die Füße treten", "fuß treten"),
        ("nl", "met het verkeerde been uit bed stappen", "verkeerd been bed stap stappen"),
        ("fr", "rouler sur l'or", "rouler or"),
        ("de", "den Löffel abgeben", "löffel abgeben"),
        ("pt", "pé de vento", "pé vento"),
    ],
)
def test_function_words_are_those_of_the_language(language, idiom, lemmas):
    found = read([{"sentence": "x", "idiom": idiom, "language": language}]).table.loc[0, "lemmas"]
    assert found == lemmas


def test_a_missing_language_is_guessed_and_an_unknown_one_pointed_out():
    rows = [
        {"sentence": "Er steht mit ihr auf dem Schlauch.", "idiom": "auf dem Schlauch stehen"}
    ] * 3
    guessed = read(rows)
    assert "look like 'de'" in guessed.notes[0] and guessed.table["lemmas"][0] == "schlauch stehen"
    assert not read([row | {"language": "de"} for row in rows]).notes
    assert "no function words" in read([row | {"language": "xx"} for row in rows]).notes[0]


@pytest.mark.parametrize(
    ("spans", "cause"), [("4-7", "last character"), ("5:8", "from 1, and"), ("5:9", "from 1")]
)
def test_offsets_that_are_all_off_by_one_are_refused(spans, cause):
    with pytest.raises(LayerbankError, match=cause):
        read([{"sentence": "The dogs ran.", "spans": spans}] * 3)
    stems = read([{"sentence": "The dogs ran.", "spans": "4-7", "target": "dog"}] * 3)
    assert stems.table["spans"][0] == "4:7"
