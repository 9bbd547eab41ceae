"""A sparse autoencoder as the function of a derived site. SAELens loads it and runs it."""

from __future__ import annotations

import hashlib
import logging
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from layerbank.cluster import choose_device
from layerbank.errors import LayerbankError
from layerbank.messages import listing, quoted
from layerbank.store import arrays
from layerbank.store._derive._hooks import Input, input_of, is_made_for
from layerbank.store._derive._records import Trial, sample, try_function
from layerbank.store._opening import open_view
from layerbank.store._vectors import is_ordinary
from layerbank.store._view import View, reader_of

_LEAST_EXPLAINED = 0.5
_SCORED_TOKENS = 4096
_SCORED_AT_ONCE = 512

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Autoencoder:
    """A `Function` of its own layer. A worker is sent no weights, and loads them for itself."""

    source: str  # a folder's absolute path, or RELEASE/ID
    device: str | None
    sha256: str
    input: Input
    loaded: Any = field(default=None, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Autoencoder, (self.source, self.device, self.sha256, self.input)

    @property
    def _sae(self) -> Any:
        if self.loaded is None:
            return _on_worker(self.source, self.device, self.sha256)
        return self.loaded

    def __call__(self, vectors: np.ndarray, layer: int) -> Any:
        import torch

        if layer != self.input.layer:
            raise LayerbankError(f"The autoencoder is for layer {self.input.layer}.")
        with torch.no_grad():
            return self._sae.encode(self._prepared(vectors))

    def _prepared(self, vectors: np.ndarray) -> Any:
        import torch

        inputs = torch.from_numpy(vectors).to(self._sae.device)
        return inputs - inputs.mean(dim=1, keepdim=True) if self.input.centred else inputs

    def trial(self, view: View, site: str) -> Trial:
        """Refuses an autoencoder that cannot reconstruct the view's vectors."""
        name = Path(self.source).name if os.path.isabs(self.source) else self.source
        where = f"layer {self.input.layer} of {view.model} at the site {view.site}"
        if self._sae.cfg.d_in != view.info.width:
            raise LayerbankError(
                f"The autoencoder takes {self._sae.cfg.d_in:,} dimensions, and {where} has "
                f"{view.info.width:,}. It was made for another model."
            )
        trial = try_function(view, self, site, self.input.layer, "token")
        explained, active = self._scores(view)
        if not explained >= _LEAST_EXPLAINED:
            raise LayerbankError(
                f"The autoencoder explains {explained:.1%} of the variance of {where}. Under half "
                "is what a wrong layer, model or centring looks like, so it is refused. Check the "
                "`metadata` in its cfg.json, or train it for longer."
            )
        context = self._sae.cfg.metadata.context_size
        if context and (longest := np.diff(view.offsets).max()) > context:
            log.warning(
                "The autoencoder was trained on texts of %d tokens, and these have up to %d. Its "
                "features can be unreliable at later positions.",
                context,
                longest,
            )
        described = replace(
            trial.derivation, function=name, sha256=self.sha256, explained=explained, active=active
        )
        return replace(trial, derivation=described)

    def _scores(self, view: View) -> tuple[float, float]:
        """The share of variance explained, and the mean count of active features, on a sample."""
        import torch

        few = sample(view, _SCORED_TOKENS)
        vectors = arrays.vectors(few, self.input.layer, "token")[is_ordinary(reader_of(few))]
        if len(vectors) < 2:
            raise LayerbankError("There are too few tokens to check an autoencoder on.")
        inputs = self._prepared(vectors)
        error = active = 0.0
        with torch.no_grad():
            for block in inputs.split(_SCORED_AT_ONCE):
                features = self._sae.encode(block)
                error += float((self._sae.decode(features) - block).square().sum())
                active += int(features.count_nonzero())
        variance = (inputs - inputs.mean(dim=0)).square().sum()
        return float(1 - error / variance), active / len(inputs)


def load_for(
    views: Sequence[View], source: str | os.PathLike[str], device: str | None
) -> tuple[Autoencoder, View]:
    """The autoencoder, and the view of its model at the site that it reads."""
    folder = Path(source).expanduser()
    place = str(folder.resolve()) if folder.exists() else os.fspath(source)
    sae = _load(place, device)
    record = sae.cfg.metadata.to_dict()
    name = _hub_name(str(record.get("model_name") or ""))
    own = [view for view in views if is_made_for(record, name, view.info)]
    if not own:
        raise LayerbankError(
            f"The autoencoder was made for {quoted(name)}, and not for "
            f"{listing(view.model for view in views)}. Extract that model first."
        )
    if len(own) > 1:
        raise reader_of(own[0]).catalog.no_choice("model", "-m", None, [one.model for one in own])
    reads = input_of(record, own[0].info)
    return Autoencoder(place, device, _hash(sae), reads, sae), open_view(own[0], site=reads.site)


def _load(source: str, device: str | None) -> Any:
    try:
        from sae_lens import SAE
    except ModuleNotFoundError as error:
        raise LayerbankError(
            f"--sae needs SAELens ({error}). Add it with: pip install 'layerbank[sae]'"
        ) from error
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    release, _, name = source.partition("/")
    is_folder = os.path.isabs(source) and os.path.isdir(source)
    if not is_folder and release not in get_pretrained_saes_directory():
        raise LayerbankError(
            f"--sae: {source!r} is no folder, and does not begin with a release that SAELens "
            "lists. Give a folder with cfg.json and sae_weights.safetensors, or RELEASE/ID."
        )
    settings = {"device": choose_device(device), "dtype": "float32"}
    try:
        with warnings.catch_warnings():
            # It asks for a centred model, which `input_of` sees to.
            warnings.filterwarnings("ignore", r"\s*This SAE has non-empty model_from_pretrained")
            if is_folder:
                sae = SAE.load_from_disk(source, **settings)
            else:
                sae = SAE.from_pretrained(release, name, **settings)
    except Exception as error:
        raise LayerbankError(
            f"SAELens cannot load {source} ({type(error).__name__}: {error})"
        ) from error
    sae.turn_off_forward_pass_hook_z_reshaping()  # a store has the heads end to end already
    return sae.eval()


@lru_cache(maxsize=1)
def _on_worker(source: str, device: str | None, sha256: str) -> Any:
    sae = _load(source, device)
    if _hash(sae) != sha256:
        raise LayerbankError(f"A worker finds another autoencoder at {source}.")
    return sae


def _hash(sae: Any) -> str:
    """Of its weights as they are loaded, whatever file they came in."""
    found = hashlib.sha256()
    for name, tensor in sorted(sae.state_dict().items()):
        found.update(name.encode())
        found.update(np.ascontiguousarray(tensor.cpu().numpy()).data)
    return found.hexdigest()


def _hub_name(name: str) -> str:
    """TransformerLens has names of its own, such as gpt2-small."""
    from transformer_lens.supported_models import get_official_model_name

    with suppress(ValueError):
        return str(get_official_model_name(name))
    return name
