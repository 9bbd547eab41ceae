import pandas as pd
import pytest

from layerbank.data import read
from layerbank.data.table import select, usage_labels
from layerbank.errors import LayerbankError

ROWS = [
    {"Target": "A big fish.", "MWE": "big fish", "Language": "EN", "Label": "0", "Genre": "news"},
    {"Target": "Um pé frio.", "MWE": "pé frio", "Language": "PT", "Label": "0", "Genre": "blog"},
    {
        "Target": "Big fish swim.",
        "MWE": "big fish",
        "Language": "EN",
        "Label": "1",
        "Genre": "blog",
    },
]
TEXT = {"sentence": "Target"}


def labelled(*labels, **options):
    return (
        read([{"sentence": "x", "label": label} for label in labels], **options)
        .table["label"]
        .tolist()
    )


def test_a_mapped_header_loses_its_own_meaning_and_may_serve_twice():
    assert "target" not in read(ROWS, columns=TEXT).table
    table = read(ROWS, columns={"Sentence": "target", "idiom": "MWE", "target": "MWE"}).table
    assert table.loc[0, ["sentence", "idiom", "spans"]].tolist() == [
        "A big fish.",
        "big fish",
        "2:5 6:10",
    ]


def test_a_displaced_column_is_kept():
    table = read([{"sentence": "old", "clean": "new"}], columns={"sentence": "clean"}).table
    assert table.iloc[0].to_dict() == {"id": "1", "sentence": "new", "sentence_original": "old"}


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({"Language": "EN"}, ["1", "3"]),
        ({"language": ["en", "PT"], "genre": "blog"}, ["2", "3"]),
        ({"MWE": "pé frio"}, ["2"]),
        ({"Label": 1}, ["3"]),
        ({"label": "idiomatic"}, ["1", "2"]),
    ],
)
def test_where_keeps_rows_under_their_original_numbers(where, ids):
    table = read(ROWS, columns=TEXT | {"idiom": "MWE"}, where=where, idiomatic="0").table
    assert table["id"].tolist() == ids
    assert table.index.equals(pd.RangeIndex(len(ids)))
    assert table["label"].tolist() == ["literal" if id == "3" else "idiomatic" for id in ids]


def test_bad_rows_are_positions_after_selection():
    rows = [{"sentence": text, "keep": keep} for text, keep in (("", "n"), ("a", "y"), (" ", "y"))]
    assert [(bad.row, bad.id) for bad in read(rows, where={"keep": "y"}).bad_rows] == [(1, "3")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"lang": "EN"}}, "no column 'lang'.*'language'"),
        ({"where": {"language": ["EN", "DE"]}}, "language=DE.*'EN', 'PT'"),
        ({"where": {"language": "PT", "Genre": "news"}}, "at once"),
        ({"where": {"language": "PT", "Language": "EN"}}, "'language' twice"),
        ({"columns": TEXT | {"idiom": "Phrase"}}, "no column 'Phrase'"),
        ({"idiomatic": "2"}, "idiomatic=\"2\".*'0', '1'"),
        ({"min_per_label": 1}, "needs a column `idiom`"),
        ({"sample_per_idiom": 0}, "at least 1"),
        ({"format": "xml"}, "is for files"),
    ],
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(LayerbankError, match=message):
        read(ROWS, **({"columns": TEXT} | options))


def test_labels_are_spelt_one_way_only_where_they_are_about_idioms():
    assert labelled("I", "Figurative", " l ", "LITERAL", "Q", "") == [
        *["idiomatic"] * 2,
        *["literal"] * 2,
        "Q",
        "",
    ]
    assert labelled("B", "I", "O") == ["B", "I", "O"]
    assert labelled(0, 1) == ["0", "1"]
    assert labelled(0, 1, "", idiomatic="1") == ["literal", "idiomatic", ""]
    assert labelled("T", "L", "Q", idiomatic="T") == ["idiomatic", "literal", "Q"]
    assert labelled(0, 1, 2, idiomatic="0", where={"label": ["0", "2"]}) == ["idiomatic", "literal"]


@pytest.mark.parametrize(
    ("labels", "idiomatic"),
    [(["0", "1"], None), (["0", "1", "2"], "0"), (["I", "L"], "L"), (["B", "I"], None)],
)
def test_usage_is_never_guessed(labels, idiomatic):
    with pytest.raises(LayerbankError, match="--idiomatic"):
        usage_labels(pd.Series(labels), idiomatic)


def test_idiomatic_may_be_repeated_for_a_table_that_was_read_with_it():
    labels = pd.Series(["idiomatic", "", "literal"])
    assert usage_labels(labels, "0").tolist() == labels.tolist()


def test_select_prefers_the_exact_spelling():
    table = pd.DataFrame({"word": ["May", "may", "MAY"]})
    assert select(table, {"word": "may"}).tolist() == [1]
    assert select(table, None).tolist() == [0, 1, 2]


def test_repeated_ids_are_kept_and_labels_that_differ_in_case_are_one():
    dataset = read(
        [{"id": "a", "sentence": "x", "label": "Pos"}, {"id": "a", "sentence": "x", "label": "pos"}]
    )
    assert dataset.table["label"].tolist() == ["Pos", "Pos"]
    assert ["'Pos', 'pos'" in dataset.notes[0], "share an id ('a')" in dataset.notes[1]] == [
        True,
        True,
    ]


def counted_rows(**counts):
    return [
        {"idiom": idiom, "label": label, "sentence": f"{idiom} {label} {i}"}
        for idiom, sizes in counts.items()
        for label, size in zip("ILQ", sizes, strict=False)
        for i in range(size)
    ]


def test_min_per_label_wants_more_than_that_many_of_each():
    rows = counted_rows(above=(3, 3, 1), level=(9, 2), onesided=(9,))
    assert set(read(rows, min_per_label=2).table["idiom"]) == {"above"}
    with pytest.raises(LayerbankError, match="best has 3"):
        read(rows, min_per_label=3)


def test_the_sample_is_seeded_ordered_and_nested():
    rows = counted_rows(large=(30, 30), small=(2, 1))

    def ids(size, seed):
        return [int(id) for id in read(rows, sample_per_idiom=size, seed=seed).table["id"]]

    assert len(ids(10, 0)) == 13 and ids(10, 0)[-3:] == [61, 62, 63]
    assert ids(10, 0) == sorted(ids(10, 0)) != ids(10, 1)
    assert set(ids(10, 0)) < set(ids(20, 0))


@pytest.mark.parametrize(
    ("columns", "spans"),
    [
        ({"target": "verb"}, "3:8"),
        ({"sentence": "literal_1"}, "23:26"),
        ({"sentence": "literal_1", "spans": "literal_1_spans"}, "23:26"),
        ({"sentence": "sentence", "label": "verb"}, "13:16"),
    ],
)
def test_a_datasets_targets_are_located_again_when_their_text_or_words_change(columns, spans):
    row = {"sentence": "He broke the ice.", "literal_1": "The thin old man broke ice."}
    dataset = read([row | {"target": "ice", "verb": "broke"}])
    assert read(dataset, columns=columns).table.loc[0, "spans"] == spans


def test_a_files_own_spans_must_be_kept_or_dropped_when_their_text_changes():
    rows = [{"sentence": "Thin ice.", "clean": "Ice thins.", "target": "ice", "spans": "5:8"}]
    with pytest.raises(LayerbankError, match=r'columns="spans=spans".*columns="old_spans=spans"'):
        read(rows, columns={"sentence": "clean"})
    assert (
        read(rows, columns={"sentence": "clean", "spans": "spans"}).table.loc[0, "spans"] == "5:8"
    )
    assert (
        read(rows, columns={"sentence": "clean", "old_spans": "spans"}).table.loc[0, "spans"]
        == "0:3"
    )


def test_a_dataset_passes_through_and_can_be_narrowed():
    dataset = read([*ROWS, {"Target": "", "Language": "EN"}], columns=TEXT, name="first")
    assert read(dataset) is dataset
    assert read(dataset, name="second").name == "second"
    narrowed = read(dataset, where={"language": "EN"})
    assert narrowed.table["id"].tolist() == ["1", "3", "4"]
    assert [(bad.row, bad.id) for bad in narrowed.bad_rows] == [(2, "4")]
