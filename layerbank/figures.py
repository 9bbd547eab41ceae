"""What a section of the report consists of, and how its figures are drawn and saved.

A section only describes: nothing is drawn until `report` asks, and its text is plain text, escaped
later. Figures have fixed sizes, in inches. A layout engine would draw each twice, and drawing is a
good part of the time of a whole analysis.

A line's look means the same in every figure: solid is the case under study, dashed is its control,
diamonds are the difference of the two, and a dotted grey line is a baseline that needs no model.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.files import replacing
from layerbank.results import fingerprint

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Colours = Mapping[str, str]  # a model's label -> its colour, the same in every figure

WIDTH = 7.0  # the text width of a two-column paper
GREY = "#444444"
STYLE_NAMES = "styles"  # the `gid` of the legend that names the lines
_LEGEND_LINE = 0.19
# Okabe and Ito's colours, which stay apart for colour-blind readers, and then four more.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222"),
    *("#882255", "#999933", "#332288", "#888888"),
)
# matplotlib's own font has no Chinese, Japanese or Korean.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "IPAexGothic", "IPAGothic")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a user's text is a dollar sign
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # fixed, which spares a search for a free place
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.linewidth": 0.7,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E4E4E4",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 3,
    "lines.markeredgewidth": 0.8,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.handlelength": 2.6,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # many journals refuse Type 3 fonts
}


class Mark(StrEnum):
    """What a line stands for. It is the line's `gid`, and its model is its `label`.

    From these the report reads a figure of many checkpoints, to draw it as steps by layers.
    """

    CASE = auto()
    CONTROL = auto()
    DIFFERENCE = auto()
    DOT = auto()
    CROSS = auto()  # a baseline beside a dot
    RULE = auto()  # chance, or no difference


_LOOKS: dict[Mark, dict[str, Any]] = {
    Mark.CASE: {"marker": "o"},
    Mark.CONTROL: {"marker": "o", "markerfacecolor": "white", "linestyle": (0, (4, 2))},
    Mark.DIFFERENCE: {"marker": "D", "markersize": 4, "linewidth": 0.4},
}


@dataclass(frozen=True)
class Plot:
    """A figure, saved as OUT/<name>.png and .pdf. It is redrawn if `table` or the code changes."""

    name: str
    caption: str  # how to read it
    table: pd.DataFrame
    draw: Callable[[Figure, pd.DataFrame, Colours], None]
    # If it has no `curves` or `dots`: a stand-in that has, for the checkpoints of one training.
    by_step: Plot | None = None


@dataclass(frozen=True)
class Table:
    """A table on the page. Numbers are rounded for display, and NaN shows as a dash."""

    title: str
    table: pd.DataFrame
    note: str = ""
    folded: bool = False  # closed until the reader opens it
    source: str = ""  # the result table to link below it


@dataclass(frozen=True)
class Section:
    title: str
    intro: str  # what was measured
    items: Sequence[Plot | Table]
    findings: Sequence[str] = ()  # a sentence or two for each run
    sources: Sequence[str] = ()  # result tables, which the page links with their provenance
    note: str = ""  # how to read the findings; one that several sections share is shown once
    # The meaning of its own jargon, which the page gives where a term first appears.
    terms: Mapping[str, str] = field(default_factory=dict)
    # Whether its first finding names a baseline, and so can open the page and end the demo.
    leads: bool = False


def panels(
    figure: Figure,
    rows: int,
    columns: int = 1,
    *,
    height: float = 2.6,
    legend_lines: int = 0,
    left: float = 0.7,
    right: float = 0.15,
    gap: float = 0.8,
    above: float = 0.35,
    below: float = 0.5,
) -> list[list[Axes]]:
    """Size the figure, with room for titles and a legend. Returns its axes by [row][column]."""
    width = (WIDTH - left - right - gap * (columns - 1)) / columns
    total = rows * (above + height + below)
    if legend_lines:
        total += legend_lines * _LEGEND_LINE + 0.12
    figure.set_size_inches(WIDTH, total)

    def row_of_axes(row: int) -> list[Axes]:
        bottom = 1 - ((row + 1) * (above + height) + row * below) / total
        lefts = [(left + column * (width + gap)) / WIDTH for column in range(columns)]
        return [figure.add_axes((at, bottom, width / WIDTH, height / total)) for at in lefts]

    return [row_of_axes(row) for row in range(rows)]


def grid(figure: Figure, count: int, across: int, height: float = 2.1, **sizes: Any) -> list[Axes]:
    """`count` small panels in reading order. `sizes` are as for `panels`."""
    across = min(count, across)
    rows = panels(figure, math.ceil(count / across), across, height=height, **sizes)
    places = [axes for row in rows for axes in row]
    for axes in places[count:]:
        axes.remove()
    return places[:count]


def curves(
    axes: Axes,
    table: pd.DataFrame,
    columns: Sequence[str],
    colours: Colours,
    within: tuple[float, float] = (0, 1),
    band: Sequence[str] = (),
    marks: Sequence[Mark] = (Mark.CASE, Mark.CONTROL),
) -> None:
    """One colour a model across `layer`: the first column solid, the second dashed.

    A column with a `<column>_margin` beside it gets a band of that half-width, cut off at the ends
    of the measure's range, `within`. Or `band` names the two columns that hold the ends of the
    first's band.
    """
    for model, rows in table.sort_values("layer", kind="stable").groupby("model", sort=False):
        layers = rows["layer"].to_numpy()
        colour = colours[str(model)]
        for position, column in enumerate(columns):
            values = rows[column].to_numpy(float)
            if f"{column}_margin" in rows:
                margin = rows[f"{column}_margin"].to_numpy(float)
                low, high = np.clip([values - margin, values + margin], *within)
                axes.fill_between(layers, low, high, color=colour, alpha=0.16, lw=0)
            elif band and not position:
                low, high = rows[list(band)].to_numpy(float).T
                axes.fill_between(layers, low, high, color=colour, alpha=0.16, lw=0)
            mark = marks[position]
            axes.plot(layers, values, color=colour, gid=mark, label=model, **_LOOKS[mark])
    axes.set_xticks(layer_ticks(table["layer"], 8))
    axes.set_xlabel("Layer")
    axes.locator_params(axis="y", nbins=6)
    axes.grid(axis="y")


def dots(figure: Figure, table: pd.DataFrame, colours: Colours) -> Axes:
    """For values without a layer: a dot for each `model` at `value`, on a bar, `low` to `high`.

    Lines with the same `place`, counted from 0 at the top, share a `label`.
    """
    models = short_names(table["model"])
    labels = table.groupby("place")["label"].first()
    height = max(len(labels) * (0.11 + 0.06 * len(models)), 0.8)
    ((axes,),) = panels(figure, 1, height=height, legend_lines=len(models), left=3.0)
    legend(figure, {name: colours[model] for model, name in models.items()})
    for number, model in enumerate(models):
        rows = table[table["model"] == model]
        places = rows["place"] + 0.7 * ((number + 0.5) / len(models) - 0.5)
        axes.hlines(places, rows["low"], rows["high"], color=colours[model], label=model)
        axes.plot(rows["value"], places, "o", color=colours[model], ms=4, gid=Mark.DOT, label=model)
    ticks = axes.set_yticks(labels.index, [shorten(label, 48) for label in labels], fontsize=7.5)
    for tick, label in zip(ticks, labels, strict=True):
        tick.set_gid(label)  # in full, since two labels may be shortened alike
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="x")
    return axes


def crosses(axes: Axes, values: pd.Series, places: pd.Series) -> None:
    """Beside `dots`, the scores of a baseline."""
    axes.plot(values, places, "x", color=GREY, markersize=4, clip_on=False, gid=Mark.CROSS)


def baseline(axes: Axes, name: str, values: pd.Series) -> None:
    """A named, dotted line. Models that were run apart may have had other rows, and so values."""
    heights = values.dropna().unique()
    for height in heights:
        axes.axhline(height, color=GREY, linestyle=":", linewidth=1.1, label=name)
    if len(heights):
        axes.annotate(
            name,
            (0, heights[0]),
            xycoords=axes.get_yaxis_transform(),
            xytext=(3, 2),
            textcoords="offset points",
            color=GREY,
            fontsize=7.5,
        )
    axes.margins(y=0.12)


def layer_ticks(layers: Sequence[int] | pd.Series, most: int) -> np.ndarray:
    low = min(layers)
    high = max(layers)
    return np.arange(low, high + 1, math.ceil((high - low + 1) / most))


def legend(figure: Figure, colours: Mapping[str, str], styles: Sequence[str] = ()) -> None:
    """Below the panels: a column of colours, and one that names the lines.

    `styles` are the names of the solid line, the dashed one, and any difference.
    Ask `panels` for `max(len(colours), len(styles))` legend lines.
    """
    from matplotlib.lines import Line2D

    left = 0.6 / WIDTH
    lines = [Line2D([], [], color=colour, lw=3) for colour in colours.values()]
    top = (max(len(colours), len(styles)) * _LEGEND_LINE + 0.14) / figure.get_figheight()
    names = [shorten(name, 46 if styles else 100) for name in colours]
    figure.legend(lines, names, loc="upper left", bbox_to_anchor=(left, top))
    if styles:
        lines = [Line2D([], [], color=GREY, **look) for look in _LOOKS.values()]
        named = figure.legend(
            lines[: len(styles)], styles, loc="upper left", bbox_to_anchor=(4.1 / WIDTH, top)
        )
        named.set_gid(STYLE_NAMES)


def short_names(models: Sequence[str] | pd.Series) -> dict[str, str]:
    """Each model without its owner or folder, unless two would then look the same."""
    names = {model: model.rstrip("/").rpartition("/")[2] for model in models}
    return names if len(set(names.values())) == len(names) else {model: model for model in names}


def shorten(text: str, most: int) -> str:
    """Cut from the middle, since labels differ at either end."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def refresh(out: Path, plots: Sequence[Plot]) -> dict[str, bytes]:
    """Bring each OUT/<name>.png and .pdf up to date, and return the PNGs by name."""
    colours = _colours(plots)
    return {plot.name: _png(out, plot, colours) for plot in plots}


def _colours(plots: Iterable[Plot]) -> Colours:
    models = {model for plot in plots if "model" in plot.table for model in plot.table["model"]}
    return dict(zip(sorted(models), cycle(PALETTE)))


def _png(out: Path, plot: Plot, colours: Colours) -> bytes:
    models = plot.table["model"].unique() if "model" in plot.table else []
    used = [colours[model] for model in models]
    # The PNG carries a digest of what it shows, which outlasts copying as a file's date would not.
    stamp = f"layerbank {fingerprint(*used, plot.table.to_csv())}"
    image = out / f"{plot.name}.png"
    document = out / f"{plot.name}.pdf"
    if not (image.exists() and document.exists() and stamp.encode() in image.read_bytes()):
        _draw(plot, colours, image, document, stamp)
    return image.read_bytes()


def _draw(plot: Plot, colours: Colours, image: Path, document: Path, stamp: str) -> None:
    from matplotlib import font_manager, style
    from matplotlib.figure import Figure

    installed = set(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *[font for font in _FALLBACK_FONTS if font in installed][:1]]
    with style.context(["default", _STYLE | {"font.family": fonts}]), warnings.catch_warnings():
        # The page's tables have the same text.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure()
        plot.draw(figure, plot.table, colours)
        with replacing(document) as partial:
            figure.savefig(partial, format="pdf", metadata={"CreationDate": None})
        with replacing(image) as partial:
            figure.savefig(partial, format="png", metadata={"Software": stamp})
