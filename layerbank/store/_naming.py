"""Which stored model a name means, and the command that extracts more of one."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import PurePath

from layerbank.errors import MissingFeatureError
from layerbank.messages import spell_layers
from layerbank.options import SITES, Features, declared
from layerbank.store._catalog import Catalog
from layerbank.store._outdated import mention_old_inputs
from layerbank.store.format import (
    MARKER,
    SPECIAL,
    TOKENS,
    DatasetInfo,
    Feature,
    ModelInfo,
    damaged,
    model_path,
    plain_label,
    suffix,
)
from layerbank.store.places import Location


def choose_models(
    catalog: Catalog,
    names: Sequence[str] | str | None,
    dataset: str | None = None,
    *,
    exact: bool = False,
) -> list[ModelInfo]:
    """The models named; by default those extracted for `dataset`, or else all.

    Unless `exact` is set, a name may leave out its model's suffix if no other model has that name.
    """
    for done in catalog.extractions:
        # Without this, a name or a default could pass to another model.
        if done.model not in catalog.models:
            raise damaged(catalog.files.name(model_path(done.model)), "is missing")
    if names:
        names = [names] if isinstance(names, str | os.PathLike) else names
        chosen = [_choose_model(catalog, os.fspath(name), exact) for name in names]
    elif catalog.models:
        extracted = {done.model for done in catalog.extractions if done.dataset == dataset}
        chosen = [info for info in catalog.models.values() if info.id in extracted or not extracted]
    else:
        raise catalog.no_choice("model", "-m", None, [])
    if dataset in catalog.datasets:
        for info in chosen:
            mention_old_inputs(catalog, catalog.datasets[dataset], info)
    return list(dict.fromkeys(chosen))


def _choose_model(catalog: Catalog, name: str, exact: bool) -> ModelInfo:
    def has_weights(info: ModelInfo, spelt: str) -> bool:
        """`spelt` is NAME, NAME@REVISION or a folder. A hub name may leave out its owner."""
        if spelt in catalog.pins:
            return info.revision == catalog.pins[spelt].revision
        base, _, revision = spelt.partition("@")
        if info.local:
            is_named = info.name == PurePath(base).name
        else:
            is_named = base in (info.name, info.name.partition("/")[2])
        return is_named and (revision == info.tag or info.revision.startswith(revision))

    def has_both(info: ModelInfo, settings: str) -> bool:
        return name.endswith(settings) and has_weights(info, name.removesuffix(settings))

    models = list(catalog.models.values())
    for found in (
        [info for info in models if name in (info.label, info.id)],
        [info for info in models if not info.local and info.label.endswith(f"/{name}")],
        [info for info in models if has_both(info, suffix(info, in_full=True))],
        [info for info in models if has_both(info, suffix(info))],
        [info for info in models if not exact and has_weights(info, name)],
    ):
        if len(found) == 1:
            _mention_namesakes(catalog, name, found[0])
            return found[0]
        if found:
            raise catalog.no_choice("model", "-m", None, [info.label for info in found])
    raise catalog.no_choice("model", "-m", name, [info.label for info in models])


def _mention_namesakes(catalog: Catalog, name: str, chosen: ModelInfo) -> None:
    """A label stays with the model that had it first, so that results never change under a program.

    Say so, once, if the same -m has since been extracted with other weights, another template or
    another convention.
    """
    usual = plain_label(chosen)
    if name == chosen.id or chosen.label != usual:
        return
    others = [
        one.label for one in catalog.models.values() if one != chosen and plain_label(one) == usual
    ]
    if others:
        catalog.doubt(
            chosen,
            f"{chosen.label!r} means the first model of that name in the store (revision "
            f"{chosen.revision[:7]}, {chosen.convention}). It was later extracted with other "
            f"weights, or framed in another way. To use that, give its label: {', '.join(others)}.",
        )


def missing_feature(
    catalog: Catalog,
    store: str,
    dataset: DatasetInfo,
    info: ModelInfo,
    feature: Feature,
    lacking: Sequence[int],
    extracted: Sequence[int],
) -> MissingFeatureError:
    """The error for a feature that lacks some layers, with the command that adds them."""
    if feature.site not in SITES:
        return _missing_derived(catalog, store, dataset, info, feature, lacking)
    if obstacle := feature.obstacle(info):
        return MissingFeatureError(f"{info.label} {obstacle}. It has no {feature.name} feature.")
    where = f" at layers {spell_layers(lacking)}" if feature.layered else ""
    rows = f"rows of {dataset.name!r} with {info.label}"
    message = f"The store lacks the {feature.name} feature{where} for {rows}."
    copying = ""
    if not _is_writable(Location(store)):
        source = store
        store = f"{PurePath(store).stem}-copy.zarr"
        message += " It is read-only, so copy it first."
        copying = shlex.join(["layerbank", "store", "copy", source, store]) + " && "
    if _may_be_closed(catalog, info, feature):
        message += (
            " This model is from before 2.0, which treated start tokens in another way, so the "
            "feature may come under a new label, which the command prints."
        )
    command = ["layerbank", "extract", f"{store}#{dataset.name}", store]
    command += _model_options(catalog, info, feature)
    usual = [name for name, option in declared(Features).items() if option.default is True]
    command += [_flag(name) for name in feature.options if name not in usual]
    if feature.site != "hidden":
        command += ["--site", feature.site]
    command += [_flag(f"no_{name}") for name in usual if name not in feature.options]
    wanted = {*lacking, *extracted} if feature.layered else extracted
    if 0 < len(wanted) <= info.depth:
        command += ["--layers", spell_layers(wanted)]
    if catalog.skipped(info.id, dataset):
        command += ["--on-bad-row", "skip"]
    return MissingFeatureError(f"{message} Add it with: {copying}{shlex.join(command)}")


def _missing_derived(
    catalog: Catalog,
    store: str,
    dataset: DatasetInfo,
    info: ModelInfo,
    feature: Feature,
    lacking: Sequence[int],
) -> MissingFeatureError:
    site = feature.site
    derived = catalog.derived(info.id, site)
    if not derived:
        return MissingFeatureError(
            f"{info.label} has no site {site!r}. Derive it for this model, or choose another "
            "with -m."
        )
    first = derived[min(derived)]
    if first.unit == "text" and feature.unit == "hidden":
        return MissingFeatureError(
            f"The site {site!r} was derived from the vectors of whole texts and targets, so it has "
            'no token vectors. Derive one with unit="token".'
        )
    if first.unit == "token" and feature.unit == "masked":
        return MissingFeatureError(
            f"The site {site!r} was derived from token vectors, so it has no masked vectors. "
            'Derive one with unit="text".'
        )
    if absent := set(lacking) - derived.keys():
        return MissingFeatureError(
            f"The site {site!r} of {info.label} has layers {spell_layers(derived)}, and not "
            f"{spell_layers(absent)}."
        )
    rows = f"rows of {dataset.name!r} with {info.label}"
    message = (
        f"The store lacks the {feature.name} feature at layers {spell_layers(lacking)} for {rows}."
    )
    autoencoder = derived[min(lacking, default=first.layer)]
    if not autoencoder.sha256:
        return MissingFeatureError(
            f"{message} Call layerbank.store.derive again for this dataset, with the same function."
        )
    command = ["layerbank", "store", "derive", store, "--name", site, "--sae", autoencoder.function]
    command += ["-m", info.label, "--dataset", dataset.name]
    return MissingFeatureError(f"{message} Add it with: {shlex.join(command)}")


def _is_writable(location: Location) -> bool:
    if location.remote:
        return not location.read_only
    # A download from the Hub has links in place of its files, and writers refuse those.
    file = location.path if location.packed_backend else os.path.join(location.path, MARKER)
    return os.access(os.path.dirname(file), os.W_OK) and not os.path.islink(file)


def _model_options(catalog: Catalog, info: ModelInfo, feature: Feature) -> list[str]:
    """The options of `extract` that give this model."""
    is_first = info.name in catalog.pins and catalog.pins[info.name].revision == info.revision
    if info.local:
        options = ["-m", f"PATH/TO/{info.name}"]
    elif is_first or (
        info.name not in catalog.pins and info.label == plain_label(info) and not info.tag
    ):
        options = ["-m", info.name]
    else:
        options = ["-m", f"{info.name}@{info.revision}"]
    if info.precision != "float32":
        options += ["--precision", info.precision]
    if info.random_weights is not None:
        options += ["--random-weights", str(info.random_weights)]
    if info.remote_code:
        options.append("--trust-remote-code")
    if _went_without_start(catalog, info) and not _is_scored(feature):
        options.append("--no-bos")
    switches = ("bos", "no_bos", "chat", "special_tokens", "pair")
    options += [_flag(name) for name in switches if getattr(info, name)]
    if info.window:
        options += ["--window", str(info.window)]
    return options


def _is_scored(feature: Feature) -> bool:
    return not {"surprisal", "lens", "attribution"}.isdisjoint(feature.options)


def _went_without_start(catalog: Catalog, info: ModelInfo) -> bool:
    """Whether a legacy model's texts began with no start token, which only its tokens can tell."""
    if not (info.legacy and info.causal) or info.bos or info.chat:
        return False
    for manifest in catalog.coverage(info.id).manifests:
        if TOKENS.name in manifest.arrays:
            firsts = manifest.offsets(TOKENS.name)[:-1]
            return not catalog.tokens(manifest)[firsts, SPECIAL].all()
    return False


def _may_be_closed(catalog: Catalog, info: ModelInfo, feature: Feature) -> bool:
    """Whether `extract` may add the feature to a newer model, and leave this one as it is."""
    if any(other.formerly == info.id for other in catalog.models.values()):
        return True
    if info.legacy and info.causal and info.chat:
        return info.bos or _is_scored(feature)
    return _is_scored(feature) and _went_without_start(catalog, info)


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"
