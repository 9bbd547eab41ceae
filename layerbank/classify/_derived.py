"""A classifier at a derived site, whose name alone does not say which function it stands for."""

from __future__ import annotations

from collections.abc import Sequence

from layerbank.errors import LayerbankError
from layerbank.messages import quoted
from layerbank.results.saved import Record
from layerbank.store import View, arrays, open_view
from layerbank.store.format import Derivation


def derivations(view: View, layers: Sequence[int]) -> tuple[Derivation, ...]:
    """One for each layer, or none at a site of `extract`."""
    found = (arrays.derivation(view, layer) for layer in layers)
    return tuple(one for one in found if one is not None)


def at_trained_site(record: Record, view: View) -> View:
    """The view at the classifier's site, which must hold the same function as in training."""
    if record.derivations and record.site not in arrays.sites(view):
        raise LayerbankError(
            f"The classifier reads the derived site {quoted(record.site)}, which {view.model} "
            f"lacks for {view.dataset}. {record.how_to_derive}"
        )
    view = open_view(view, site=record.site)
    for trained in record.derivations:
        found = arrays.derivation(view, trained.layer)
        if found is None:
            raise LayerbankError(
                f"The site {quoted(record.site)} lacks layer {trained.layer}, which the classifier "
                f"reads. {record.how_to_derive}"
            )
        if not found.agrees_with(trained):
            raise LayerbankError(
                f"At layer {trained.layer}, the site {quoted(record.site)} holds the output of "
                "another function than the classifier was trained on. Train it again, or replace "
                f"the site. {record.how_to_derive}"
            )
    return view
