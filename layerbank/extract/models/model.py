"""A model with its weights: calling it, and proving each short cut against a plain call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
import torch

from layerbank.errors import LayerbankError
from layerbank.extract.models import sites
from layerbank.extract.models._cpu import speed_up
from layerbank.extract.models.head import Head
from layerbank.extract.models.hub import loading
from layerbank.extract.models.identity import outline
from layerbank.extract.models.source import Source
from layerbank.extract.models.tokenizer import TRIAL, Tokenizer, unsupported
from layerbank.extract.models.weights import load, twin_with, weight_of
from layerbank.options import Placing

# A model's keyword arguments, each [row, token]. Rows of trees have `ends` for a mask: see
# `_trees`.
Inputs = Mapping[str, np.ndarray]
Tap = tuple[str, int]  # a point in a block, as in `sites.module_at`, and a layer

# The relative error that rounding may cause in a layer's states. Pythia-160m, which is sound, comes
# to 0.086 in bfloat16. float16 and tf32 have three more bits.
_TOLERANCES = {"float32": 1e-3, "tf32": 0.025, "float16": 0.025, "bfloat16": 0.15}
_SAME_SHAPE = 1e-4  # between two calls that differ only in tokens that must not be seen
_PADS = 3  # in each row of the trial


class Call(NamedTuple):
    vectors: dict[Tap, Any]  # [row * token, width], of each tap and of ("hidden", layer)
    maps: dict[int, Any]  # [row, head, query, key], by layer
    last: Any  # [row * token, width], as a head takes it


Run = Callable[[Inputs], Call]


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
        # Inputs go there, and features are gathered there.
        gpus = (
            weight.device
            for weight in whole.parameters()
            if weight.device.type not in ("cpu", "meta")
        )
        self.device = next(gpus, torch.device("cpu"))
        self.info = replace(outline(self.tokenizer), fingerprint=self._fingerprint())
        self._blocks_path, self.blocks = sites.blocks_of(self.inner, self.info.depth)
        self._tolerance = _TOLERANCES[source.options.precision]
        self._short_cuts: dict[tuple[int, bool], tuple[int, bool]] = {}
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

        plain, maps, eager_is_finite = self._call_plainly(trial)
        states = [values for (site, _), values in plain.vectors.items() if site == "hidden"]
        self._check_shapes(states, maps)
        self._plain = torch.stack(states)  # [layer, token, width]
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
            self._examine_head(whole, self._sent(trial), plain.last)

        self._undo_speed_up: Callable[[], None] | None = None
        if self.device.type == "cpu" and self.source.options.precision == "float32":
            self._undo_speed_up = speed_up(self.inner, pack=not self.is_spread)
        self._proven(self.info.depth, attention=eager_is_finite)

    def _padded(self, trial: Inputs) -> dict[str, np.ndarray]:
        """The trial twice in a padded batch, which would also show a mix-up of rows."""
        padding = [(0, 0), (0, _PADS)]
        padded = {name: np.pad(row.repeat(2, 0), padding) for name, row in trial.items()}
        padded["input_ids"][:, -_PADS:] = self.tokenizer.pad_id or 0
        padded["attention_mask"] = np.pad(np.ones((2, self._trial_size), np.int64), padding)
        return padded

    def _call_plainly(self, trial: Inputs) -> tuple[Call, list[Any], bool]:
        """The call, its attention maps, and whether eager attention gave finite states."""
        depth = self.info.depth
        self._states_start_late = False
        taps = [("block", 1)] if self.blocks else []
        with self._running(depth, fused=False, attention=True, taps=taps) as run:
            plain = run(trial)
        maps = list(plain.maps.values())
        eager_is_finite = bool(plain.last.isfinite().all())
        # Mamba's list of states lacks the embeddings, so each entry is one layer further on.
        if (first := plain.vectors.get(("block", 1))) is not None:
            self._states_start_late = torch.equal(first, plain.vectors["hidden", 0])
        if self._states_start_late or not eager_is_finite:
            # In float16, fused attention overflows later than eager attention.
            with self._running(depth, fused=self._can_fuse and not eager_is_finite) as run:
                plain = run(trial)
        return plain, maps, eager_is_finite

    def _check_shapes(self, states: list[Any], maps: list[Any]) -> None:
        info = self.info
        size = self._trial_size
        shapes: list[tuple[int, ...]] = [(size, info.width)] * (info.depth + 1)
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
        if not values.isfinite().all():
            remedy = {
                "float16": "Try --no-attention, or use --precision float32.",
                "float32": "Check its weights.",
            }
            precision = self.source.options.precision
            raise LayerbankError(
                f"{self.source.spelt} gave inf or NaN in {precision}, so the run stopped. "
                + remedy.get(precision, "Use --precision float32.")
            )

    def _states(self, run: Run, inputs: Inputs, depth: int) -> Any:
        """[layer, row * token, width]"""
        with torch.inference_mode():
            vectors = run(inputs).vectors
            return torch.stack([vectors["hidden", layer] for layer in range(depth + 1)])

    def _proven(self, depth: int, *, attention: bool) -> tuple[int, bool]:
        """The quickest way that agrees with the plain call: (blocks, is attention fused)."""
        if (depth, attention) in self._short_cuts:
            return self._short_cuts[depth, attention]
        for blocks, fused in self._candidates(depth, attention):
            # A model that cannot take a short cut fails in its own way.
            with suppress(Exception), self._running(blocks, fused=fused) as run:
                if self._ignores_padding(run, blocks):
                    return self._short_cuts.setdefault((depth, attention), (blocks, fused))
        if undo := self._undo_speed_up:
            undo()
            self._undo_speed_up = None
            return self._proven(depth, attention=attention)
        with self._running(self.info.depth, fused=False) as run:
            self.check_finite(self._states(run, self.trial, self.info.depth))
        raise self._unsupported("its values in a padded batch differ from a plain call's")

    def _candidates(self, depth: int, attention: bool) -> Iterator[tuple[int, bool]]:
        """The fastest first."""
        fewest = max(depth, 1) if self.blocks else self.info.depth
        for blocks in sorted({fewest, self.info.depth}):
            if self._can_fuse and not attention:
                yield blocks, True
            yield blocks, False

    def _ignores_padding(self, run: Run, blocks: int) -> bool:
        """Whether a padded row agrees with the plain call, whatever its pads are."""
        ids = self.trial["input_ids"]
        is_text = self.trial["attention_mask"] > 0
        other_pads = self.trial | {"input_ids": np.where(is_text, ids, ids[0, 1])}
        last_text = slice(-self._trial_size - _PADS, -_PADS)
        states = self._states(run, self.trial, blocks)[:, last_text]
        beside_other = self._states(run, other_pads, blocks)[:, last_text]
        # At the same shape a sound model repeats itself in any precision, unless it has experts,
        # among which other pads share the tokens out in another way.
        has_experts = any("expert" in name for name, _ in self.inner.named_modules())
        is_unmoved = self.is_close(beside_other, states, None if has_experts else _SAME_SHAPE)
        return is_unmoved and self.is_close(states, self._plain[: blocks + 1])

    def can_share(self, *, attention: bool) -> bool:
        """Whether texts that are packed as a tree get the values of plain calls."""
        if attention not in self._shares:
            self._shares[attention] = False
            with suppress(Exception), self.running(self.info.depth, attention=attention) as run:
                self._shares[attention] = self.info.causal and self._follows_trees(run)
        return self._shares[attention]

    def _follows_trees(self, run: Run) -> bool:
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
        states, beside_other, further_apart = (
            self._states(run, inputs, self.info.depth)[:, self.send(np.flatnonzero(~on_side))]
            for inputs in (tree, other_side, stretched)
        )
        # Half precision is too coarse for the first test to catch a leak from the side branch, as
        # through a convolution, or positions that are counted along the row, as by ALiBi.
        return (
            self.is_close(states, self._plain)
            and self.is_close(beside_other, states, _SAME_SHAPE)
            and not torch.equal(further_apart, states)
        )

    def try_out(self, taps: Collection[Tap]) -> Call:
        """The trial's values at some taps."""
        with (
            torch.inference_mode(),
            self.running(self.info.depth, attention=False, taps=taps) as run,
        ):
            return run(self.trial)

    def check_sums(self) -> None:
        """For sites: each block's input and its two outputs must add up to its output."""
        layers = range(1, self.info.depth + 1)
        outputs = ("attention_out", "mlp_out")
        vectors = self.try_out(list(product((*outputs, "block"), layers))).vectors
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
            call = self.try_out([("block", self.info.depth)])
            in_blocks = set(self.blocks.modules())
            norms = [
                m for m in self.inner.modules() if "Norm" in type(m).__name__ and m not in in_blocks
            ]
            for norm in [*reversed(norms), torch.nn.Identity()]:
                with suppress(RuntimeError), torch.inference_mode():  # of a norm with another width
                    if self.is_close(
                        norm(call.vectors["block", self.info.depth]).to(self.device), call.last
                    ):
                        return norm
        raise self._unsupported(
            "its final norm cannot be found. Leave out --lens and --attribution"
        )

    def send(self, array: np.ndarray) -> Any:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def _sent(self, inputs: Inputs) -> dict[str, Any]:
        sent = {name: self.send(array) for name, array in inputs.items()}
        if (ends := sent.pop("ends", None)) is not None:
            nodes = torch.arange(ends.shape[1], device=self.device)
            dtype = self._plain.dtype
            unseen = (nodes > nodes[:, None]) | (nodes[:, None] >= ends[:, None, None, :])
            # It is added to the scores. A mask of booleans would be silently wrong in eager
            # attention.
            # [row, 1, query, key].
            sent["attention_mask"] = unseen.to(dtype) * torch.finfo(dtype).min
        return sent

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
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            yield

    def running(self, depth: int, *, attention: bool, taps: Collection[Tap] = ()) -> Any:
        """A context with a `Run` that gives layers up to `depth`. It is safe across threads."""
        blocks, fused = self._proven(depth, attention=attention)
        return self._running(blocks, fused=fused, attention=attention, taps=taps)

    @contextmanager
    def _running(
        self, blocks: int, *, fused: bool, attention: bool = False, taps: Collection[Tap] = ()
    ) -> Iterator[Run]:
        implementation = "sdpa" if fused else "eager"
        inner = self.inner
        taps = set(taps)
        if inner.config._attn_implementation != implementation:
            inner.set_attn_implementation(implementation)
        if blocks < self.info.depth:
            inner = twin_with(inner, self._blocks_path, self.blocks[:blocks])
            taps.add(("block", blocks))
        if self._states_start_late:
            taps.add(("block_input", 1))
        tapped = threading.local()

        def keep(tap: Tap, module: Any, arguments: Any, output: Any) -> None:
            values: Any = arguments if tap[0] in sites.INPUTS else output
            vars(tapped).setdefault("vectors", {})[tap] = (
                values[0] if isinstance(values, tuple | list) else values
            )

        def run(inputs: Inputs) -> Call:
            options = {"use_cache": False} if getattr(inner.config, "use_cache", False) else {}
            output = inner(
                **self._sent(inputs),
                output_hidden_states=True,
                output_attentions=attention,
                **options,
            )
            vectors = vars(tapped).pop("vectors", {})
            states = list(output.hidden_states)
            if self._states_start_late:
                states = [vectors["block_input", 1], *states[:-2], states[-1]]
            if blocks < self.info.depth:  # or this state would have gone through the final norm
                states[blocks] = vectors["block", blocks]
            vectors |= {("hidden", layer): values for layer, values in enumerate(states)}
            layers = (layer for layer in count(1) if layer not in self.info.without_attention)
            maps = [values for values in output.get("attentions") or () if values is not None]
            return Call(
                {tap: values.flatten(0, 1).to(self.device) for tap, values in vectors.items()},
                {
                    layer: values.to(self.device)
                    for layer, values in zip(layers, maps, strict=False)
                },
                output.last_hidden_state.flatten(0, 1).to(self.device),
            )

        with ExitStack() as stack:
            stack.enter_context(self._precision())
            for point, layer in taps:
                module = sites.module_at(self.tokenizer.config, self.blocks[layer - 1], point)
                stack.enter_context(module.register_forward_hook(partial(keep, (point, layer))))
            yield run
