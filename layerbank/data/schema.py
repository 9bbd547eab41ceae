"""A dataset's schema: which columns are texts, and which give their targets, contexts and words.

Reading works the schema out from the headers, and the store keeps it. Other packages ask it,
and spell no column's name themselves.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

# These are texts in any table, also in one that an old store holds.
TEXT_COLUMNS = ("sentence", "paraphrase", "literal_1", "literal_2")
KNOWN_TEXTS = (*TEXT_COLUMNS, "sentence_2", "foil")  # texts by their header alone
SPANS_COLUMNS = {
    "sentence": "spans",
    "literal_1": "literal_1_spans",
    "literal_2": "literal_2_spans",
    "sentence_2": "sentence_2_spans",
}
# The positions of a text's target words, from which reading makes its spans.
INDEX_COLUMNS = {"sentence": "target_index", "sentence_2": "sentence_2_target_index"}
WORD_SPANS = "word_spans"  # the offsets of the corpus's own words in `sentence`
CONTEXT = "text_context"  # a copy of the column that --context names
# Multiple choice as the user gave it. Reading makes `sentence` and its foils from these two.
CHOICES = "choices"
ANSWER = "answer"
TOOLS = "tools"  # beside conversations: the functions that the model may call, as JSON

# A foil may be any other row's text, so it says nothing of which rows belong together.
_LINKING_TEXTS = (*TEXT_COLUMNS, "sentence_2")


@dataclass(frozen=True)
class TextColumn:
    """A column that the model reads. The other columns are named, or "" where there is none."""

    name: str
    spans: str = ""  # the offsets of its targets
    words: str = ""  # the offsets of the corpus's own words
    context: str = ""  # what the model reads first; for a conversation, all its messages as JSON
    links_rows: bool = False  # whether rows that share such a text are in one group


@dataclass(frozen=True)
class Schema:
    """What the columns of a dataset's table mean."""

    texts: tuple[TextColumn, ...]  # `sentence` first
    word_columns: tuple[str, ...] = ()  # each cell is a JSON list, with a string for each word
    reordered: bool = False  # whether the file had a row for each word, in another order
    group: str = ""  # the column that groups the rows by default
    group_is_text: bool = False  # whether its cells are compared however they were retyped
    context: str = ""  # the user's name for the column that --context gave
    conversations: bool = False  # whether each text is the last of the messages in its `context`
    tools: str = ""  # the column that goes to the chat template as `tools`
    foils: tuple[str, ...] = ()  # the texts that hold the wrong ones of a table's `choices`

    @classmethod
    def of(
        cls,
        columns: Collection[str],
        texts: Iterable[str] = (),
        *,
        has_words: bool = False,
        word_columns: Iterable[str] = (),
        reordered: bool = False,
        context: str = "",
        conversations: bool = False,
        has_tools: bool = False,
        foils: Sequence[str] = (),
    ) -> Schema:
        """The schema of a table with these `columns`. `texts` are those besides TEXT_COLUMNS."""

        def present(name: str) -> str:
            return name if name in columns else ""

        def text_column(name: str) -> TextColumn:
            before = CONTEXT if context else ""
            # Questions are not related by having the same answer, such as "yes" or "4".
            is_answer = bool(foils and context) and name == "sentence"
            return TextColumn(
                name,
                spans=present(SPANS_COLUMNS.get(name, "")),
                words=present(WORD_SPANS) if has_words and name == "sentence" else "",
                context=messages_column(name) if conversations else before,
                links_rows=name in _LINKING_TEXTS and not is_answer,
            )

        names = filter(present, dict.fromkeys((*TEXT_COLUMNS, *texts)))
        return cls(
            texts=tuple(map(text_column, names)),
            word_columns=tuple(word_columns),
            reordered=reordered,
            group=present("idiom"),
            group_is_text="idiom" in columns,
            context=context,
            conversations=conversations,
            tools=present(TOOLS) if has_tools else "",
            foils=tuple(foils),
        )

    @classmethod
    def from_json(cls, record: Any) -> Schema:
        """The reverse of `to_json`. Raises ValueError for anything else."""
        try:
            texts = tuple(TextColumn(**text) for text in record["texts"])
            word_columns = tuple(record["word_columns"])
            foils = tuple(record.get("foils", ()))
            schema = cls(**record | {"texts": texts, "word_columns": word_columns, "foils": foils})
        except (TypeError, KeyError) as error:
            raise ValueError(f"the schema is malformed: {error}") from None
        names = [*word_columns, *foils, schema.group, schema.context, schema.tools]
        for text in texts:
            names += [text.name, text.spans, text.words, text.context]
        if not all(isinstance(name, str) for name in names):
            raise ValueError("the schema names a column by something other than text")
        if "sentence" not in schema.text_names:
            raise ValueError("the schema has no text `sentence`")
        return schema

    def to_json(self) -> dict[str, Any]:
        lists = {"texts": list(map(asdict, self.texts)), "word_columns": list(self.word_columns)}
        return asdict(self) | lists | {"foils": list(self.foils)}

    def text(self, name: str) -> TextColumn:
        """Raises KeyError if that column is no text."""
        return {text.name: text for text in self.texts}[name]

    @property
    def text_names(self) -> tuple[str, ...]:
        return tuple(text.name for text in self.texts)

    @property
    def choices(self) -> tuple[str, ...]:
        """The texts that compete in a row, the right one first, or none. A row may lack some."""
        names = ("sentence", *(self.foils or foil_columns(1)))
        return names if set(names) <= set(self.text_names) else ()

    @property
    def linking_texts(self) -> tuple[str, ...]:
        """The columns in which a shared text puts two rows in one group."""
        return tuple(text.name for text in self.texts if text.links_rows)

    @property
    def has_words(self) -> bool:
        """Whether the table has the corpus's own words. A row's cell may still be empty."""
        return any(text.words for text in self.texts)

    @property
    def input_columns(self) -> set[str]:
        """The texts, with the columns of their targets, words, contexts and tools."""
        names = {self.tools}
        for text in self.texts:
            names |= {text.name, text.spans, text.words, text.context}
        return names - {""}

    def contexts(self, table: pd.DataFrame, name: str = "sentence") -> list[str]:
        """[row] What the model reads before the text, or "". Earlier messages are given as JSON."""
        column = self.text(name).context
        if not column:
            return [""] * len(table)
        cells = table[column].tolist()
        return list(map(_earlier_messages, cells)) if self.conversations else cells

    def joined(self, other: Schema) -> Schema:
        """With the texts and words that `other` found in the same table, which stay readable."""
        texts = {text.name: text for text in other.texts}
        for text in self.texts:
            words = text.words or texts.get(text.name, text).words
            texts[text.name] = replace(text, words=words)
        word_columns = self.word_columns or other.word_columns
        foils = self.foils or other.foils
        return replace(self, texts=tuple(texts.values()), word_columns=word_columns, foils=foils)


def foil_columns(count: int) -> tuple[str, ...]:
    return ("foil", *(f"foil_{number}" for number in range(2, count + 1)))


def messages_column(text_column: str) -> str:
    """The column with the whole conversation, as JSON, whose last message is in `text_column`."""
    return f"{text_column}_messages"


def as_list(cell: str) -> list[Any] | None:
    """The cell's values, if it is a JSON list."""
    try:
        return json.loads(cell) if cell.startswith("[") else None
    except (ValueError, RecursionError):
        return None


def word_columns(table: pd.DataFrame) -> list[str]:
    """The columns in which each filled cell has a string for each of its row's words.

    A row without WORD_SPANS, such as a bad row, has no say.
    """
    if WORD_SPANS not in table:
        return []
    counts = [cell.count(":") for cell in table[WORD_SPANS].tolist()]
    return [name for name in table.columns if _holds_words(table[name].tolist(), counts)]


def _holds_words(cells: list[str], counts: list[int]) -> bool:
    is_filled = False
    for cell, count in zip(cells, counts, strict=True):
        if cell and count:
            is_filled = True
            if not _lists_strings(cell, count):
                return False
    return is_filled


def _lists_strings(cell: str, count: int) -> bool:
    # Counting is many times quicker than parsing, and exact where no string holds a quote mark.
    is_plain = cell.startswith('["') and cell.endswith('"]') and "\\" not in cell
    if is_plain and cell.count('"') == 2 * count and cell.count('", "') == count - 1:
        return True
    values = as_list(cell) or ()
    return len(values) == count and set(map(type, values)) == {str}


def _earlier_messages(cell: str) -> str:
    earlier = (as_list(cell) or [])[:-1]
    return json.dumps(earlier, ensure_ascii=False, sort_keys=True) if earlier else ""
