"""Give every text of a row the spans of its targets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from layerbank.data.raw import MAX_CHARACTERS, MAX_TARGETS, Raw, RowError
from layerbank.data.schema import SPANS_COLUMNS
from layerbank.data.table import Span, column_cells, format_spans
from layerbank.data.targets._offsets import check_spans, count_spans
from layerbank.data.targets.languages import language_code
from layerbank.data.targets.locate import locate
from layerbank.data.targets.words import splits_word
from layerbank.messages import counted, listing

# A note for each kind of choice that placing a target can involve.
_CHOICES = {
    "inflected": "In {rows}, a target was found in another form of the word ({ids}).",
    "inside": (
        "{rows} had a span that begins or ends inside a word ({ids}). Offsets count characters "
        "from 0, and the end is the first character after the target."
    ),
    "context": (
        "{rows} had several matches for a target; the one nearest the idiom's other words or the "
        "other targets was taken ({ids})."
    ),
    "first": (
        "{rows} had several equally good matches for a target, so the first was taken ({ids}). "
        "Give `spans` or --marks to choose."
    ),
}


def place_targets(raw: Raw) -> None:
    """Check the spans that are given, and locate `target` where none are."""
    table = raw.table
    columns = {text: spans for text, spans in SPANS_COLUMNS.items() if text in raw.texts}
    if not any(name in table for name in ("target", *columns.values())):
        return
    targets = [cell.split() for cell in column_cells(table, "target")]  # [row][target]
    languages = list(map(language_code, column_cells(table, "language")))
    rows = table.index.tolist()
    already_bad = set(raw.faults)
    choices = defaultdict(set)  # the places of the rows, by the kind of choice

    for column, spans_column in columns.items():  # `sentence` first, since it can name the targets
        texts = column_cells(table, column)
        idioms = column_cells(table, "idiom" if column == "sentence" else "")
        cells = [""] * len(table)
        for place, given in enumerate(column_cells(table, spans_column)):
            text = texts[place]
            if rows[place] in already_bad or not 0 < len(text) <= MAX_CHARACTERS:
                continue
            try:
                spans, kinds = _spans(text, given, targets[place], idioms[place], languages[place])
            except RowError as error:
                raw.fault(rows[place], f"in `{column}`, {error}")
                continue
            cells[place] = format_spans(spans)
            for kind in kinds:
                choices[kind].add(place)
            if column == "sentence" and len(spans) != len(targets[place]):
                targets[place] = [text[start:end] for start, end in spans]
        raw.set_column(spans_column, cells)

    for kind, note in _CHOICES.items():
        if choices[kind]:
            ids = table["id"].iloc[sorted(choices[kind])].tolist()
            raw.notes.append(
                note.format(rows=counted(len(ids), "row"), ids=f"id {listing(ids, 5)}")
            )


def _spans(
    text: str, given: str, targets: list[str], idiom: str, language: str
) -> tuple[Sequence[Span], list[str]]:
    """One text's spans, and the kinds of choice that they involved."""
    if max(len(targets), count_spans(given)) > MAX_TARGETS:
        raise RowError(f"there are more targets than the limit of {MAX_TARGETS}")
    if given:
        spans = check_spans(given, text)
        is_inside = any(splits_word(text, edge) for span in spans for edge in span)
        return spans, ["inside"] if is_inside else []
    if not targets:
        return (), []
    located = locate(text, targets, idiom=idiom, language=language)
    return located.spans, [located.how, "inflected"] if located.inflected else [located.how]
