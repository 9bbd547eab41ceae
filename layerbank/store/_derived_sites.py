"""Deleting derived sites, and carrying their records to another store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from layerbank.errors import LayerbankError
from layerbank.options import SITES
from layerbank.store._catalog import Catalog
from layerbank.store._erase import delete_segments
from layerbank.store._rewrite import Wanted
from layerbank.store.format import (
    Derivation,
    Extraction,
    Manifest,
    ModelInfo,
    contains,
    feature_named,
)
from layerbank.store.writing import Destination


def traces_of_sites(catalog: Catalog, model: str) -> set[str]:
    """The derived sites of which the store has any record or segment."""
    sites = {one.site for one in catalog.derivations if one.model == model}
    sites.update(*(done.sites for done in catalog.extractions if done.model == model))
    sites.update(*(_sites_in(one) for one in catalog.manifests if one.model == model))
    return sites.difference(SITES)


def asked_of(catalog: Catalog, model: str, site: str) -> list[Extraction]:
    """The records that say which datasets should have a derived site."""
    return [done for done in catalog.extractions if done.model == model and done.sites == {site}]


def _records_of(catalog: Catalog, model: str, site: str) -> list[Derivation]:
    return [one for one in catalog.derivations if (one.model, one.site) == (model, site)]


def replaced_by(catalog: Catalog, new: Derivation) -> list[Derivation]:
    """Those of the site's earlier generations that are still there."""
    records = _records_of(catalog, new.model, new.site)
    return [one for one in records if one.generation < new.generation]


def remove_site(destination: Destination, catalog: Catalog, model: str, site: str) -> int:
    """Delete a model's derived site. Returns the bytes freed."""
    segments = [one for one in catalog.manifests if one.model == model and _sites_in(one) == {site}]
    records = _records_of(catalog, model, site)
    return delete_derived(destination, asked_of(catalog, model, site), segments, records)


def delete_derived(
    destination: Destination,
    asked: Sequence[Extraction],
    segments: Sequence[Manifest],
    records: Sequence[Derivation],
) -> int:
    """The records go last, and the oldest first, so that no kill brings a replaced site back."""
    destination.refuse_links(one.segment_path for one in segments)
    destination.delete(*(done.path for done in asked))
    freed = delete_segments(destination, segments)
    destination.delete(*(one.path for one in sorted(records, key=lambda one: one.generation)))
    return freed


def _sites_in(manifest: Manifest) -> set[str]:
    return {feature_named(name).site for name in manifest.features}


@dataclass
class Transfer:
    """What a copy does about derivations."""

    new: list[Derivation] = field(default_factory=list)  # to write in the destination
    known_as: dict[str, str] = field(default_factory=dict)  # as in `Wanted`
    displaced: dict[str, Derivation] = field(default_factory=dict)  # the destination's, by id


def plan_transfer(
    source: Catalog, present: Catalog, models: Sequence[ModelInfo], wanted: Wanted, displace: bool
) -> Transfer:
    """One name must not come to hold the values of two functions."""
    transfer = Transfer()
    for model in models:
        for site, copied in _copied(source, model, wanted).items():
            held = present.derived(model.id, site)
            if not all(_fits(one, held) for one in copied):
                if not displace:
                    raise LayerbankError(
                        f"{present.files.location} has a different site named {site!r} for "
                        f"{model.label}. Pass --replace to overwrite it."
                    )
                transfer.displaced |= {one.id: one for one in held.values()}
                held = {}
            for one in copied:
                if one.layer in held:
                    transfer.known_as[one.id] = held[one.layer].id
                else:
                    generation = held[min(held)].generation if held else one.generation
                    transfer.new.append(replace(one, generation=generation))
    for at, one in enumerate(transfer.new):
        transfer.new[at] = replace(
            one, source_id=transfer.known_as.get(one.source_id, one.source_id)
        )
    return transfer


def _copied(source: Catalog, model: ModelInfo, wanted: Wanted) -> dict[str, list[Derivation]]:
    """By site, the derivations of which the copy is to have some values."""
    ids = set()
    for manifest in source.coverage(model.id).manifests:
        if manifest.derivation and any(map(wanted.has, manifest.features)):
            keys = wanted.keys
            if keys is None or contains(keys[manifest.kind], manifest.keys).any():
                ids.add(manifest.derivation)
    sites: dict[str, list[Derivation]] = {}
    for one in source.current_derivations.values():
        if one.id in ids and wanted.layers_among([one.layer]):
            sites.setdefault(one.site, []).append(one)
    return sites


def _fits(one: Derivation, held: dict[int, Derivation]) -> bool:
    """Whether a derivation can join a site's layers."""
    if any(other.form != one.form for other in held.values()):
        return False
    if one.layer not in held:
        return True
    other = held[one.layer]
    # A site can be replaced by a function that has the same fingerprint.
    return one.id == other.id or (one.agrees_with(other) and one.generation == other.generation)
