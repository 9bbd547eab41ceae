"""What every analysis needs: its settings, its rows, and its tasks on the cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.analyze import _checks as checks
from layerbank.analyze._tables import Part, collect
from layerbank.analyze._vectors import Compared, Pooled
from layerbank.cluster import Cluster, connect
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.figures import Section
from layerbank.messages import progress, spell_layers
from layerbank.options import Option, options_of
from layerbank.options.common import Path
from layerbank.results import NotApplicableError
from layerbank.results.groups import group_column, groups
from layerbank.store import StoreLike, View, arrays, open_views

T = TypeVar("T")


class Settings(SimpleNamespace):
    """The value of each option that an analysis takes."""

    def __init__(self, options: Mapping[str, Option], given: Mapping[str, Any]) -> None:
        for name, option in options.items():
            setattr(self, name, option.checked(name, given.get(name, option.default)))


@dataclass(frozen=True)
class Analysis:
    """All that the command line, `all` and the report know of an analysis."""

    function: Callable[..., pd.DataFrame]  # the public one, which gives the name and the options
    summary: str  # for --help, whose list of commands shows the first sentence
    check: Callable[[View, Settings], None]  # raises if this model's view does not allow it
    compute: Callable[[AnalysisRun], Iterator[Part]]
    section: Callable[..., Section]  # from its table, and each of `details` or None
    details: tuple[str, ...] = ()  # the names of its other tables
    keys: tuple[str, ...] = ()  # columns in which a later run adds to an earlier one
    # Whether `all` should try it, from a model's view and the options given.
    wanted: Callable[[View, Mapping[str, Any]], bool] = lambda view, given: True
    default_site: Callable[[Sequence[View]], str] = lambda views: "hidden"

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def options(self) -> dict[str, Option]:
        return options_of(self.function)

    def site(self, store: StoreLike, views: Sequence[View], settings: Settings) -> str:
        """The site to read: the one named, else that of a view given as the store, else its own."""
        if "site" not in self.options:
            return "hidden"
        if settings.site:
            return settings.site
        return store.site if isinstance(store, View) else self.default_site(views)

    def run(self, store: StoreLike, out: Path | None, **given: Any) -> pd.DataFrame:
        """The body of the public function. Refusals come before a cluster starts."""
        settings = Settings(self.options, given)
        views = chosen_views(store, settings)
        site = self.site(store, views, settings)
        views = [at_site(view, site) for view in views]
        for view in views:
            self.check(view, settings)
        if out is not None:
            results.folder(out, views)
        with connect(settings.workers, settings.scheduler) as cluster:
            run = AnalysisRun(self.name, views, self.options, given | {"store": store}, cluster)
            return run.finish(self.compute(run), out, self.keys)


def chosen_views(store: StoreLike, settings: Settings) -> list[View]:
    """One for each model, with the rows that the settings select."""
    views = open_views(store, settings.models, settings.dataset, where=settings.where)
    first = views[0]
    if first.column != "sentence":
        raise LayerbankError(
            f"An analysis chooses its own text columns, and this view is of {first.column!r}. "
            'Give view.with_column("sentence").'
        )
    group_column(first.table, arrays.schema(first), getattr(settings, "group", None))
    absent = set(getattr(settings, "layers", None) or ())
    if absent := absent.difference(*(view.layers for view in views)):
        raise LayerbankError(
            f"--layers: no model has layer {spell_layers(absent)} in the store. "
            f"{first.model} has {spell_layers(first.layers)}."
        )
    return views


def at_site(view: View, site: str) -> View:
    return view if view.site == site else open_views(view, site=site)[0]


class AnalysisRun(results.Run):
    """A run with a cluster for its tasks. Under `all`, `shared` holds work that others reuse."""

    def __init__(
        self,
        name: str,
        views: Sequence[View],
        options: Mapping[str, Option],
        given: Mapping[str, Any],
        cluster: Cluster,
        shared: dict[Any, Any] | None = None,
    ) -> None:
        super().__init__(name, views, options, given)
        self.settings = Settings(options, given)
        self.shared = {} if shared is None else shared
        self._cluster = cluster
        self._under_all = shared is not None
        self._poolings: dict[str, str] = {}
        if "site" in self.key:
            self.key["site"] = views[0].site
        if self.key.get("group"):
            self.key["group"] = group_column(self.table, self.schema, self.settings.group)
        if "standardize" in self.key:
            if self.settings.standardize is None:
                self.settings.standardize = getattr(self.settings, "pooling", None) != "concat"
            self.key["standardize"] = bool(self.settings.standardize)

    def branch(self, name: str) -> AnalysisRun:
        """A copy, for a part of the analysis that needs to leave out more rows."""
        branch = copy(self)
        branch.name = name
        branch.views = list(self.views)
        branch.left_out = {}
        return branch

    @property
    def groups(self) -> np.ndarray:
        """[row] The group of each row that the run has now."""
        key = "groups", self.views[0].rows.tobytes()
        if key not in self.shared:
            self.shared[key] = groups(self.table, self.schema, self.settings.group)
        return self.shared[key]

    def pooling(self, view: View) -> str:
        """This model's pooling, which its lines then record."""
        self._poolings[view.model] = checks.pooling_of(view, self.settings.pooling)
        return self._poolings[view.model]

    def pooled(self, view: View, columns: Sequence[str]) -> Compared:
        """The sentence vectors of these columns, as the settings ask for them."""
        sources = [Pooled(column, self.pooling(view)) for column in columns]
        return Compared(sources, self.settings.standardize)

    def layers(self, view: View, feature: str | None = None) -> list[int]:
        """The chosen layers that this model has, or at which it has a feature."""
        stored = checks.layers_with(view, feature) if feature else view.layers
        wanted = self.settings.layers
        chosen = [layer for layer in stored if wanted is None or layer in wanted]
        if not chosen:
            raise NotApplicableError(
                f"`{self.name}` can read layers {spell_layers(stored)} of {view.model}, and "
                "--layers names none of them."
            )
        return chosen

    def keep_texts(self, *columns: str, targets: bool = False) -> None:
        """Keep the rows that have these texts, and every model's features for them."""
        for column in columns:
            self.keep(self.table[column] != "", f"with an empty `{column}`")
        for column in columns:
            self.keep_extracted(column)
            if targets:
                self.keep(self.table[self.schema.text(column).spans] != "", "without a target")

    def map(self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]) -> Iterator[T]:
        """Yield the results in order, so that files do not depend on which worker was quicker."""
        early: dict[int, T] = {}
        due = 0
        in_flight = self._cluster.size + 1
        with progress(self.name, len(tasks), "tasks") as advance:
            for position, result in self._cluster.run(function, tasks, in_flight):
                advance(1)
                early[position] = result
                while due in early:
                    yield early.pop(due)
                    due += 1

    def each_layer(
        self,
        function: Callable[..., T],
        arguments: Callable[[View], tuple[Any, ...]],
        feature: str | None = None,
    ) -> Iterator[tuple[View, int, T]]:
        """Run `function(view, layer, *arguments(view))` as a task for each of `layers`."""
        tasks: list[tuple[Any, ...]] = []
        for view in list(self.views):
            try:
                rest = arguments(view)
                tasks += [(view, layer, *rest) for layer in self.layers(view, feature)]
            except MissingFeatureError as error:  # a need that only the chosen rows show
                if not self._under_all or len(self.views) == 1:
                    raise
                self.warn(f"Left out `{self.name}` for one model. {error}")
                self.views.remove(view)
        for (view, layer, *_), result in zip(tasks, self.map(function, tasks), strict=True):
            yield view, layer, result

    def part(
        self,
        view: View,
        layer: int | None,
        summary: Mapping[str, Any],
        values: Mapping[str, np.ndarray] | None = None,
        table: str = "",
        **labels: Any,
    ) -> Part:
        """`table` is one of the analysis's `details`. `labels` tell a layer's parts apart."""
        labels = {"model": view.model, "dataset": view.dataset, **self.key, **labels}
        if view.model in self._poolings:
            labels["pooling"] = self._poolings[view.model]
        if layer is not None:
            labels["layer"] = layer
        return Part(table or self.name, view, labels, summary, values)

    def finish(self, parts: Iterable[Part], out: Path | None, keys: Sequence[str]) -> pd.DataFrame:
        """Compute the parts, save them if there is an `out`, and return the main table."""
        with nullcontext() if out is None else self.saving(out) as draft:
            tables = collect(parts, draft)
            self.warn_of_left_out()
            if draft is not None:
                record = self.provenance(
                    idiomatic=getattr(self.settings, "idiomatic", None),
                    group=self._grouping() if "clusters" in tables[self.name] else "",
                )
                for name, table in tables.items():
                    draft.save(name, table, keys=keys, provenance=record)
        return self.with_steps(tables[self.name])

    def _grouping(self) -> str:
        """What the rows of one group share, in words."""
        column = self.key.get("group") or group_column(self.table, self.schema, None)
        return column or "sentence or context"
