"""The columns `language` and `lemmas`, for the rows that leave them empty."""

from __future__ import annotations

from layerbank.data.raw import Raw
from layerbank.data.table import column_cells, parse_spans
from layerbank.data.targets.japanese import looks_conjugated
from layerbank.data.targets.languages import function_words, language_code, other_than_english
from layerbank.data.targets.lemmas import dictionary_forms
from layerbank.messages import listing

_SENTENCES_EXAMINED = 200


def guess_language(raw: Raw) -> None:
    """Give rows without a `language` the one that their sentences show, if it is not English."""
    if not _has_targets(raw):
        return
    languages = column_cells(raw.table, "language")
    rows = zip(column_cells(raw.table, "sentence"), languages, strict=True)
    unnamed = [sentence for sentence, language in rows if not language]
    code = other_than_english(unnamed[:: len(unnamed) // _SENTENCES_EXAMINED + 1])
    if code:
        raw.set_column("language", [language or code for language in languages])
        raw.notes.append(
            f"The sentences look like {code!r}, so rows without a `language` got that."
        )


def fill_lemmas(raw: Raw) -> None:
    """Where a row has no `lemmas`, take them from `target`, else `idiom`, else its spans."""
    if not _has_targets(raw):
        return
    names = ("lemmas", "target", "idiom", "language", "sentence", "spans")
    columns = [column_cells(raw.table, name) for name in names]
    cells = []
    derived = set()
    languages = set()
    for lemmas, target, idiom, language, sentence, spans in zip(*columns, strict=True):
        if not lemmas:
            if not (target or idiom):
                target = " ".join(sentence[start:end] for start, end in parse_spans(spans))
            lemmas = dictionary_forms(target, idiom, language_code(language))
            derived.add(lemmas)
            languages.add(language_code(language))
        cells.append(lemmas)
    raw.set_column("lemmas", cells)
    _note_doubts(raw, derived, languages)


def _has_targets(raw: Raw) -> bool:
    return any(column in raw.table for column in ("target", "idiom", "spans", "target_index"))


def _note_doubts(raw: Raw, derived: set[str], languages: set[str]) -> None:
    unknown = sorted(code for code in languages if code != "ja" and not function_words(code))
    if unknown:
        raw.notes.append(
            f"layerbank knows no function words for the language {listing(unknown)}, so `lemmas` "
            "may hold some. Before zero-shot classification, give `lemmas`, or only content words "
            "as `target`."
        )
    words = set(" ".join(derived).split())
    conjugated = sorted(filter(looks_conjugated, words))
    if conjugated:
        raw.notes.append(
            f"The lemmas {listing(conjugated, 5)} seem not to be dictionary forms. Before "
            "zero-shot classification, give `lemmas`, or an `idiom` in dictionary form."
        )
