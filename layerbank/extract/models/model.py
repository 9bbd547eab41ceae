"""A model with its weights: calling it, and proving each short cut against a plain call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch

from layerbank.errors import LayerbankError
from layerbank.extract.models import sites
from layerbank.extract.models._cpu import speed_up
from layerbank.extract.models.head import Head
from layerbank.extract.models.hub import loading
from layerbank.extract.models.identity import outline
from layerbank.extract.models.sending import Arrays, send
from layerbank.extract.models.source import Source
from layerbank.extract.models.tokenizer import TRIAL, Tokenizer, unsupported
from layerbank.extract.models.weights import load, weight_of
from layerbank.extract.models.wiring import LAST, Receive, Run, Tap, Tensors, Wiring, collect
from layerbank.options import Placing

# The relative error that rounding may cause in a layer's states. Pythia-160m, which is sound, comes
# to 0.086 in bfloat16. float16 and tf32 have three more bits.
_TOLERANCES = {"float32": 1e-3, "tf32": 0.025, "float16": 0.025, "bfloat16": 0.15}
_SAME_SHAPE = 1e-4  # between two calls that differ only in tokens that must not be seen
_PADS = 3  # in each row of the trial
# Past this, one more wait costs less than the faster attention that no mask at all allows.
_OWN_MASK_TOKENS = 1024


class Route(NamedTuple):
    """A way through the model."""

    blocks: int  # how many run
    fused: bool  # whether attention is, which then gives no maps
    # transformers asks the device whether a batch has pads, and so waits, unless the mask is made.
    makes_mask: bool = False


class Model:
    def __init__(self, source: Source, device: str, placing: Placing) -> None:
        if source.options.precision == "tf32" and not device.startswith("cuda"):
            raise LayerbankError(
                f"--precision tf32 needs a CUDA device, and this run uses {device}."
            )
        self.source = source
        self.tokenizer = Tokenizer(source)
        whole, self.inner = load(source, self.tokenizer.checkpoint, torch.device(device), placing)
        places = set(getattr(whole, "hf_device_map", {}).values())
        self.is_spread = len(places) > 1 or "disk" in places
        devices = dict.fromkeys(weight.device for weight in whole.parameters())
        self.gpus = [device for device in devices if device.type == "cuda"]
        # Inputs go there, and features are gathered there.
        accelerators = (device for device in devices if device.type not in ("cpu", "meta"))
        self.device = next(accelerators, torch.device("cpu"))
        self.info = replace(outline(self.tokenizer), fingerprint=self._fingerprint())
        self.blocks = sites.blocks_of(self.inner, self.info.depth)
        self.wiring = Wiring(self.inner, self.tokenizer.config, self.blocks, self.info, self.device)
        self._tolerance = _TOLERANCES[source.options.precision]
        self._routes: dict[tuple[int, bool], Route] = {}
        self._shares: dict[bool, bool] = {}
        with loading(source.spelt), torch.inference_mode(), self._precision():
            self._examine(whole)

    def _fingerprint(self) -> float:
        total = 0.0
        for path, _ in self.inner.named_parameters():
            # The pooler is unused, and random if the checkpoint lacks it.
            if not path.startswith("pooler."):
                module, _, name = path.rpartition(".")
                sample = weight_of(self.inner.get_submodule(module), name).flatten()[-64:]
                total += float(sample.cpu().double().abs().sum())
        return total

    def _examine(self, whole: Any) -> None:
        """Make the plain call that short cuts are compared with, and learn what it tells."""
        has_types = self.tokenizer.has_types
        encoded = self.tokenizer.inner(TRIAL, return_tensors="np", return_token_type_ids=has_types)
        trial = dict(encoded)
        self._trial_size = trial["input_ids"].shape[1]
        self.trial = self._padded(trial)
        # Soft capping, which fused attention leaves out, shows only on some sentences.
        capped = getattr(self.tokenizer.config, "attn_logit_softcapping", None)
        self._can_fuse = getattr(self.inner, "_supports_sdpa", False) and not capped

        plain, maps, eager_is_finite = self._call_plainly(self.send(trial))
        self._plain = torch.stack([plain[tap] for tap in self.wiring.hidden_taps])
        self.dtype = self._plain.dtype
        self.check_finite(self._plain)

        weights = torch.cat(maps).float().nan_to_num() if maps else torch.zeros(1, 1)
        # A row may sum to less than 1, where a sink takes the rest.
        is_bounded = weights.sum(-1).max() <= 1 + self._tolerance
        self.gives_probabilities = bool(weights.min() >= 0 and is_bounded)
        causal = not weights.triu(1).any()
        self.info = replace(
            self.info,
            causal=causal,
            has_mask=self.info.has_mask and not causal,
            static_width=self.inner.get_input_embeddings().weight.shape[1],
        )
        if self.source.with_head:
            self._examine_head(whole, self.send(trial), plain[LAST])
        self._attend(fused=False)
        self.wiring = self.wiring.with_hooks(self.send(self.trial))

        self._undo_speed_up: Callable[[], None] | None = None
        if self.device.type == "cpu" and self.source.options.precision == "float32":
            self._undo_speed_up = speed_up(self.inner, pack=not self.is_spread)
        self.route(self.info.depth, attention=eager_is_finite)

    def _padded(self, trial: Arrays) -> dict[str, np.ndarray]:
        """The trial twice in a padded batch, which would also show a mix-up of rows."""
        padding = [(0, 0), (0, _PADS)]
        padded = {name: np.pad(row.repeat(2, 0), padding) for name, row in trial.items()}
        padded["input_ids"][:, -_PADS:] = self.tokenizer.pad_id or 0
        padded["attention_mask"] = np.pad(np.ones((2, self._trial_size), np.int64), padding)
        return padded

    def _call_plainly(self, trial: Tensors) -> tuple[dict[Tap, Any], list[Any], bool]:
        """The states, the attention maps, and whether eager attention gave finite states."""
        depth = self.info.depth
        self._attend(fused=False)
        returned = self.wiring.returned(self.wiring.call(trial, states=True, maps=True))
        maps = [values.to(self.device) for (point, _), values in returned.items() if point == "map"]
        self._check_shapes([returned[tap] for tap in returned if tap[0] == "hidden"], maps)
        eager_is_finite = bool(returned[LAST].isfinite().all())
        self.wiring = replace(self.wiring, starts_late=self._states_start_late(trial))
        # In float16, fused attention overflows later than eager attention.
        route = Route(depth, fused=self._can_fuse and not eager_is_finite)
        with self.running(route, [*self.wiring.hidden_taps, LAST]) as run:
            return collect(run, trial), maps, eager_is_finite

    def _states_start_late(self, trial: Tensors) -> bool:
        """Whether the first state that the model returns is already its first block's output."""
        taps = [("hidden", 0), ("block", 1)]
        if self.blocks:
            # A block whose output is not [row, token, width] is refused, and gives no such state.
            with suppress(RuntimeError), self.wiring.running(taps, self.info.depth) as run:
                seen = collect(run, trial)  # SqueezeBERT calls its blocks past their hooks
                return len(seen) == len(taps) and torch.equal(*seen.values())
        return False

    def _check_shapes(self, states: list[Any], maps: list[Any]) -> None:
        info = self.info
        size = self._trial_size
        shapes: list[tuple[int, ...]] = [(1, size, info.width)] * (info.depth + 1)
        shapes += [(1, info.heads, size, size)] * (info.depth - len(info.without_attention))
        if [values.shape for values in (*states, *maps)] != shapes:
            raise self._unsupported(
                "its layers do not give each token one state and one row of attention"
            )

    def _examine_head(self, whole: Any, trial: dict[str, Any], last: Any) -> None:
        if self.info.causal != self.tokenizer.causal:
            raise LayerbankError(
                f"The attention of {self.source.spelt} is "
                f"{'' if self.info.causal else 'not '}causal, unlike its language-model head, so "
                "its surprisal is not defined. Leave out --surprisal."
            )
        self.head = Head(whole, trial, self.tokenizer, self.device)
        if not self.is_close(self.head.logits(last), self.head.plain_logits):
            raise self._unsupported(
                "its head needs more than its last states. Leave out --surprisal"
            )

    def _unsupported(self, reason: str) -> LayerbankError:
        return unsupported(self.source, self.tokenizer.config, reason)

    def is_close(self, values: Any, expected: Any, tolerance: float | None = None) -> bool:
        """In each [row, width] plane, by the norm of the difference."""
        error = torch.linalg.matrix_norm(values.float() - expected.float())
        return bool(
            (
                error <= (tolerance or self._tolerance) * torch.linalg.matrix_norm(expected.float())
            ).all()
        )

    def check_finite(self, values: Any) -> None:
        if not torch.as_tensor(values).isfinite().all():
            remedy = {
                "float16": "Try --no-attention, or use --precision float32.",
                "float32": "Check its weights.",
            }
            precision = self.source.options.precision
            raise LayerbankError(
                f"{self.source.spelt} gave inf or NaN in {precision}, so the run stopped. "
                + remedy.get(precision, "Use --precision float32.")
            )

    def _states(self, route: Route, inputs: Arrays) -> Any:
        """[layer, row * token, width]"""
        taps = self.wiring.hidden_taps[: route.blocks + 1]
        values = self._try(route, taps, inputs)
        return torch.stack([values[tap] for tap in taps])

    def _try(self, route: Route, taps: Collection[Tap], inputs: Arrays) -> dict[Tap, Any]:
        with self.running(route, taps) as run:
            return collect(run, self.send(inputs))

    def route(self, depth: int, *, attention: bool) -> Route:
        """The quickest way to a layer that agrees with the plain call."""
        blocks = max(depth, 1) if self.wiring.is_hooked else self.info.depth
        if (blocks, attention) in self._routes:
            return self._routes[blocks, attention]
        for route in self._candidates(blocks, attention):
            with suppress(Exception):  # a model that cannot take a short cut fails in its own way
                if self._ignores_padding(route):
                    return self._routes.setdefault((blocks, attention), route)
        if undo := self._undo_speed_up:
            undo()
            self._undo_speed_up = None
            return self.route(depth, attention=attention)
        self.check_finite(self._states(Route(self.info.depth, fused=False), self.trial))
        raise self._unsupported("its values in a padded batch differ from a plain call's")

    def _candidates(self, blocks: int, attention: bool) -> Iterator[Route]:
        """The fastest first."""
        # Another family's mask may have rules that a short trial would not show.
        is_known = self.tokenizer.config.model_type in sites.LAYOUTS
        may_mask = self.gpus and is_known and self._trial_size + _PADS <= self.mask_limit
        for fused in (True, False) if self._can_fuse and not attention else (False,):
            if may_mask:
                yield Route(blocks, fused, makes_mask=True)
            yield Route(blocks, fused)

    @cached_property
    def mask_limit(self) -> int:
        """The most tokens in a row within which the model's own mask limits no token's reach."""
        tokenizer = self.tokenizer
        limits = (tokenizer.attention_chunk, tokenizer.kept_keys, *self.info.reach)
        return min(limit for limit in (tokenizer.positions, *limits) if limit is not None)

    def _ignores_padding(self, route: Route) -> bool:
        """Whether a padded row agrees with the plain call, whatever its pads are."""
        ids = self.trial["input_ids"]
        is_text = self.trial["attention_mask"] > 0
        other_pads = self.trial | {"input_ids": np.where(is_text, ids, ids[0, 1])}
        last_text = slice(-self._trial_size - _PADS, -_PADS)
        states = self._states(route, self.trial)[:, last_text]
        beside_other = self._states(route, other_pads)[:, last_text]
        # At the same shape a sound model repeats itself in any precision, unless it has experts,
        # among which other pads share the tokens out in another way.
        has_experts = any("expert" in name for name, _ in self.inner.named_modules())
        is_unmoved = self.is_close(beside_other, states, None if has_experts else _SAME_SHAPE)
        return is_unmoved and self.is_close(states, self._plain[: route.blocks + 1])

    def can_share(self, *, attention: bool) -> bool:
        """Whether texts that are packed as a tree get the values of plain calls."""
        if attention not in self._shares:
            self._shares[attention] = False
            with suppress(Exception):
                route = self.route(self.info.depth, attention=attention)
                self._shares[attention] = self.info.causal and self._follows_trees(route)
        return self._shares[attention]

    def _follows_trees(self, route: Route) -> bool:
        # The trial, with a side branch of three tokens after its first two.
        positions = np.r_[0:5, 2 : self._trial_size]
        size = self._trial_size + 3
        on_side = np.isin(np.arange(size), [2, 3, 4])
        tree = {
            name: rows[:1, positions]
            for name, rows in self.trial.items()
            if name != "attention_mask"
        }
        tree |= {"position_ids": positions[None], "ends": np.where(on_side, 5, size)[None]}
        other_side = tree | {
            "input_ids": np.where(on_side, tree["input_ids"][0, 0], tree["input_ids"])
        }
        stretched = tree | {"position_ids": 2 * positions[None]}
        on_trunk = torch.from_numpy(np.flatnonzero(~on_side))
        states, beside_other, further_apart = (
            self._states(route, inputs)[:, on_trunk] for inputs in (tree, other_side, stretched)
        )
        # Half precision is too coarse for the first test to catch a leak from the side branch, as
        # through a convolution, or positions that are counted along the row, as by ALiBi.
        return (
            self.is_close(states, self._plain)
            and self.is_close(beside_other, states, _SAME_SHAPE)
            and not torch.equal(further_apart, states)
        )

    def try_out(self, taps: Collection[Tap]) -> dict[Tap, Any]:
        """The trial's values at some taps, and its hidden and last states."""
        route = self.route(self.info.depth, attention=False)
        return self._try(route, [*taps, *self.wiring.hidden_taps, LAST], self.trial)

    def check_sums(self) -> None:
        """For sites: each block's input and its two outputs must add up to its output."""
        layers = range(1, self.info.depth + 1)
        outputs = ("attention_out", "mlp_out")
        vectors = self.try_out(list(product((*outputs, "block"), layers)))
        for layer, block in zip(layers, self.blocks, strict=True):
            norms = sites.norms_after_sums(self.tokenizer.config, block)
            total = vectors["hidden", layer - 1]
            with torch.inference_mode():
                for norm, site in zip(norms, outputs, strict=True):
                    total = norm(total + vectors[site, layer]).to(self.device)
            if not self.is_close(total, vectors["block", layer]):
                raise LayerbankError(
                    f"In layer {layer} of {self.source.spelt}, the outputs of attention and the "
                    "MLP do not add up to the block's, as they do in its family. Leave out --site "
                    "and --attribution."
                )

    @cached_property
    def final_norm(self) -> Any:
        """The module that turns the last block's output into the last hidden state."""
        if self.blocks:
            vectors = self.try_out([("block", self.info.depth)])
            in_blocks = set(self.blocks.modules())
            norms = [
                m for m in self.inner.modules() if "Norm" in type(m).__name__ and m not in in_blocks
            ]
            for norm in [*reversed(norms), torch.nn.Identity()]:
                with suppress(RuntimeError), torch.inference_mode():  # of a norm with another width
                    normed = norm(vectors["block", self.info.depth]).to(self.device)
                    if self.is_close(normed, vectors[LAST]):
                        return norm
        raise self._unsupported(
            "its final norm cannot be found. Leave out --lens and --attribution"
        )

    def send(self, arrays: Arrays) -> dict[str, Any]:
        return send(self.device, {"": arrays})[""]

    def _with_mask(self, inputs: Tensors, route: Route) -> Tensors:
        """With the whole attention mask, [row, 1, query, key], where it is ours to make.

        Rows of trees have `ends` in place of a mask: see `_trees`.
        """
        inputs = dict(inputs)
        width = inputs["input_ids"].shape[1]
        is_tree = "ends" in inputs
        if not (is_tree or (route.makes_mask and width <= min(self.mask_limit, _OWN_MASK_TOKENS))):
            return inputs
        nodes = torch.arange(width, device=self.device)
        if is_tree:
            unseen = nodes[:, None] >= inputs.pop("ends")[:, None, None, :]
        else:
            unseen = inputs["attention_mask"][:, None, None, :] == 0
        if self.info.causal:
            unseen = unseen | (nodes > nodes[:, None])
        # It is added to the scores. A mask of booleans would be silently wrong in eager attention.
        mask = unseen.to(self.dtype) * torch.finfo(self.dtype).min
        return inputs | {"attention_mask": mask.expand(-1, -1, width, -1)}

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """Whatever the calling program has set, float32 means float32."""
        cuda = "tf32" if self.source.options.precision == "tf32" else "ieee"
        onednn = torch.backends.mkldnn
        # Convolutions have switches of their own, and cuDNN's is on by default.
        wanted = [(torch.backends.cuda.matmul, cuda), (torch.backends.cudnn.conv, cuda)]
        wanted += [(onednn.matmul, "ieee"), (onednn.conv, "ieee")]
        with ExitStack() as stack:
            for backend, value in wanted:
                stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = value
            # cuDNN's attention makes a plan for each new shape, and nearly every batch has one.
            switches = torch.backends.cuda
            stack.callback(switches.enable_cudnn_sdp, switches.cudnn_sdp_enabled())
            switches.enable_cudnn_sdp(False)
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            yield

    def _attend(self, *, fused: bool) -> None:
        implementation = "sdpa" if fused else "eager"
        if self.inner.config._attn_implementation != implementation:
            self.inner.set_attn_implementation(implementation)

    @contextmanager
    def running(self, route: Route, taps: Collection[Tap]) -> Iterator[Run]:
        """A context with a `Run` that hands over `taps`. Threads may share it."""
        self._attend(fused=route.fused)
        with self._precision(), self.wiring.running(taps, route.blocks) as run:

            def masked_run(inputs: Tensors, receive: Receive) -> None:
                run(self._with_mask(inputs, route), receive)

            yield masked_run
