import pandas as pd

from layerbank.data import read
from layerbank.data.schema import TEXT_COLUMNS
from layerbank.data.table import parse_spans


def plain(texts):
    return texts.str.lower().str.replace(r"\W+", " ", regex=True).str.strip()


def test_idioms_has_838_idioms_with_every_target_found_and_no_text_twice():
    dataset = read("idioms")
    table = dataset.table
    assert len(table) == plain(table["idiom"]).nunique() == 838
    assert not dataset.bad_rows
    assert not [note for note in dataset.notes if "first was taken" in note]
    assert (table != "").all(axis=None)
    assert plain(pd.concat([table[column] for column in TEXT_COLUMNS])).is_unique


def test_idioms_controls_do_not_hold_their_idiom():
    table = read("idioms").table
    for column in ("paraphrase", "literal_1", "literal_2"):
        pairs = zip(plain(table["idiom"]), plain(table[column]), strict=True)
        assert not [text for idiom, text in pairs if f" {idiom} " in f" {text} "]


def test_verb_nouns_has_both_uses_of_24_expressions_with_verb_and_noun_found():
    dataset = read("verb-nouns")
    table = dataset.table
    counts = pd.crosstab(table["idiom"], table["label"])
    assert list(counts.columns) == ["idiomatic", "literal"]
    assert len(counts) >= 24 and counts.sum(axis=1).min() >= 20 and counts.min(axis=None) >= 5
    assert not dataset.bad_rows
    assert not [note for note in dataset.notes if "first was taken" in note]
    assert {len(parse_spans(cell)) for cell in table["spans"]} == {2}
    assert table.groupby("idiom")["lemmas"].nunique().max() == 1
    assert plain(table["sentence"]).is_unique


def test_a_file_of_that_name_wins_but_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "verb-nouns").mkdir()
    (tmp_path / "idioms").write_text("Mine.")
    assert "label" in read("verb-nouns").table
    assert read("idioms", format="txt").table["sentence"].tolist() == ["Mine."]


def test_idiom_foils_has_the_rows_of_idioms_each_with_a_foil_of_its_own():
    dataset, idioms = read("idiom-foils"), read("idioms").table
    table = dataset.table
    assert dataset.texts == ("sentence", "paraphrase", "foil") and not dataset.bad_rows
    pd.testing.assert_frame_equal(table.drop(columns="foil"), idioms[table.columns.drop("foil")])
    assert plain(pd.concat([table[column] for column in dataset.texts])).is_unique
