"""report.html: one file that needs no network and runs no script."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from layerbank._version import __version__
from layerbank.errors import LayerbankError
from layerbank.figures import Plot, Section, Table, refresh
from layerbank.files import replacing
from layerbank.report import _provenance, _terms
from layerbank.report.findings import headlines, sections

_TABLES = (".csv", ".parquet", "_rows.parquet", ".json")
_MOST_LINES = 500
_LONG_TEXT = 40  # characters; a column with longer cells wraps


def report(out: str | os.PathLike[str]) -> Path:
    """Draw the missing or outdated figures, write OUT/report.html, and return its path."""
    out = Path(out)
    try:
        parts = sections(out)
    except KeyError as error:
        raise LayerbankError(
            f"A table in {out} lacks the column {error}. If you edited it, move it away "
            "and run the command again."
        ) from error
    if not parts:
        raise LayerbankError(
            f"There are no results in {out}. Run `layerbank analyze` or "
            f"`layerbank classify evaluate` with `-o {out}` first."
        )
    plots = [item for part in parts.values() for item in part.items if isinstance(item, Plot)]
    images = {name: base64.b64encode(png).decode() for name, png in refresh(out, plots).items()}
    leading = headlines(parts)
    main_tables = {key: part.sources[:1] for key, part in parts.items()}
    warnings = {key: _provenance.warnings(out, names) for key, names in main_tables.items()}
    parts["provenance"] = _provenance.section(out, chain(*main_tables.values()))

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("layerbank.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html.j2").render(
        name=out.resolve().name,
        version=__version__,
        parts=parts,
        headlines=leading,
        warnings=warnings,
        terms=_terms_by_place(parts, leading),
        images=images,
        files={key: _files(out, part) for key, part in parts.items()},
        layout=_layout,
    )
    with replacing(out / "report.html") as partial:
        partial.write_text(page, encoding="utf-8")
    return out / "report.html"


def _terms_by_place(
    parts: Mapping[str, Section], leading: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """For the main findings and for each section, the terms that first appear there."""
    glossary = _terms.Glossary()
    opening: dict[str, str] = {}
    for key, sentence in leading.items():
        opening |= glossary.of_text(sentence, parts[key].terms)
    remarks = [*parts["provenance"].findings, *(part.note for part in parts.values())]
    opening |= glossary.of_text(" ".join(remarks), {})
    later = {key: glossary.of_section(part) for key, part in parts.items()}
    return {"findings": opening, **later}


def _files(out: Path, section: Section) -> list[list[str]]:
    """The files to link below each item, and last those of the section that no item shows."""

    def existing(name: str, *ends: str) -> list[str]:
        return [f"{name}{end}" for end in ends if name and (out / f"{name}{end}").exists()]

    links = [
        existing(item.name, ".pdf", ".png", *_TABLES)
        if isinstance(item, Plot)
        else existing(item.source, *_TABLES)
        for item in section.items
    ]
    shown = {file for files in links for file in files}
    rest = [
        file for name in section.sources for file in existing(name, *_TABLES) if file not in shown
    ]
    return [*links, list(dict.fromkeys(rest))]


def _layout(item: Table) -> dict[str, Any]:
    shown = item.table.head(_MOST_LINES)
    cells = [_cells(str(name), column) for name, column in shown.items()]
    kinds = [_kind(dtype, text) for dtype, text in zip(shown.dtypes, cells, strict=True)]
    return {
        "header": list(zip(shown.columns, kinds, strict=True)),
        "lines": [list(zip(line, kinds, strict=True)) for line in zip(*cells, strict=True)],
        "note": _terms.note_of(item),
        "omitted": len(item.table) - len(shown),
    }


def _kind(dtype: Any, cells: list[str]) -> str:
    """The CSS class of a column."""
    if pd.api.types.is_numeric_dtype(dtype):
        return "number"
    return "long" if max(map(len, cells), default=0) > _LONG_TEXT else "short"


def _cells(name: str, column: pd.Series) -> list[str]:
    """A column as text, all its numbers to the same number of decimals."""
    if not pd.api.types.is_float_dtype(column):
        text = [str(cell) for cell in column]
    elif name == "p" or name.startswith("p_"):
        text = ["< 0.001" if p < 0.001 else f"{p:.3f}" for p in column]
    else:
        decimals = _decimals(name, column.abs().max())
        text = [f"{cell:,.{decimals}f}".replace("-", "−") for cell in column]
    return ["–" if is_empty else cell for cell, is_empty in zip(text, column.isna(), strict=True)]


def _decimals(name: str, largest: float) -> int:
    if name == "mean_rank":
        return 2
    if name.endswith("rank") or largest >= 100:
        return 1
    if largest >= 10:
        return 2
    return 4 if largest < 0.1 else 3
