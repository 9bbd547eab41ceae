"""A model with its weights: loading it, proving that its outputs line up with tokens, and calling it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from layerbank.errors import LayerbankError
from layerbank.extract.models._cpu import use_onednn
from layerbank.extract.models._head import Head
from layerbank.extract.models._source import Source, loading
from layerbank.extract.models._tokenizer import TRIAL, Tokenizer, cannot_align
from layerbank.extract.models._weights import load


class Call(NamedTuple):
    hidden: list[Any]  # [batch, token, width], from layer 0
    attention: list[Any]  # [batch, head, query, key], from layer 1
    last: Any  # [batch, token, width], as a head takes it


class Model:
    def __init__(self, source: Source, device: str) -> None:
        if source.options.precision == "tf32" and not device.startswith("cuda"):
            raise LayerbankError(f"--precision tf32 needs a CUDA device, and this run uses {device}.")
        self.source, self.device = source, torch.device(device)
        self.tokenizer = Tokenizer(source)
        self._whole, self.inner = load(source, self.tokenizer.config, self.device)
        samples = (weight.flatten()[-64:].cpu().double().abs().sum() for weight in self._own_weights())
        self.info = replace(self.tokenizer.outline(), fingerprint=float(sum(samples)))
        self.head: Any = None
        self._blocks: Any = None
        self._cut = threading.local()
        self._can_fuse = False
        self._token_types: list[int] = []
        with loading(source.spelt), torch.inference_mode(), self._precision():
            self._examine()

    def _own_weights(self) -> Iterator[Any]:
        # A pooler that the checkpoint lacks is random on each load, and is never used.
        return (weight for name, weight in self.inner.named_parameters() if not name.startswith("pooler."))

    def _examine(self) -> None:
        """Compare each short cut with a plain call. If they differ, refuse the model or drop the cut."""
        info, config = self.info, self.tokenizer.config
        inputs = self.tokenizer.inner(TRIAL, return_tensors="pt").to(self.device)
        ids, count = inputs["input_ids"], inputs["input_ids"].shape[1]
        if "token_type_ids" in inputs:
            self._token_types = inputs["token_type_ids"][0].tolist()
        output = self.inner(**inputs, output_hidden_states=True, output_attentions=True)
        shapes = [
            [tuple(x.shape) for x in output.get(name) or ()] for name in ("hidden_states", "attentions")
        ]
        if shapes != [
            [(1, count, info.width)] * (info.depth + 1),
            [(1, info.heads, count, count)] * info.depth,
        ]:
            raise cannot_align(
                self.source, config, "its layers do not give each token one state and one row of attention"
            )
        plain = torch.cat(output.hidden_states).float()  # [layer, token, width]
        self.check_finite(plain)
        if self.source.with_head:
            self.head = Head(self._whole, inputs)
        tolerance = 1e-3 if self.source.options.precision == "float32" else 0.1

        padded = torch.nn.functional.pad(ids, (0, 3), value=self.tokenizer.pad_id or 0)
        mask = (torch.arange(count + 3, device=self.device) < count).long()[None]

        def agrees(depth: int, *, attention: bool) -> bool:
            with self.set_for(depth, attention=attention):
                call = self(padded, mask)
                if (
                    self.head
                    and depth == info.depth
                    and not self.head.agrees(call.last[0, :count], tolerance)
                ):
                    return False
            states = torch.stack([layer[0, :count] for layer in call.hidden]).float()
            expected = plain[: len(states)]
            errors = (states - expected).flatten(1).norm(dim=1)
            return bool((errors <= tolerance * expected.flatten(1).norm(dim=1)).all())

        def allows(depth: int, *, attention: bool) -> bool:
            try:
                return agrees(depth, attention=attention)
            except Exception:  # a model that cannot take a short cut fails in its own way, and runs without
                return False

        changed = []
        if self.device.type == "cpu" and self.source.options.precision == "float32":
            changed = use_onednn(self._whole)
        is_right = allows(info.depth, attention=True)
        if not is_right:
            for module in changed:
                del module.forward
        if not is_right and not agrees(info.depth, attention=True):
            raise cannot_align(self.source, config, "its values in a padded batch differ from a plain call's")
        self._can_fuse = getattr(self.inner, "_supports_sdpa", False)
        self._can_fuse = self._can_fuse and allows(info.depth, attention=False)
        # Soft capping, which fused attention leaves out, shows only on some sentences.
        self._can_fuse = self._can_fuse and not getattr(config, "attn_logit_softcapping", None)
        stacks = [
            m for m in self.inner.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == info.depth
        ]
        self._blocks = stacks[0] if stacks else None
        if not allows(1, attention=True):
            self._blocks = None
        maps = torch.cat(output.attentions).float()  # [layer, head, query, key]
        # A row may sum to less than 1, where a sink takes the rest.
        self.gives_probabilities = bool(maps.min() >= 0 and maps.sum(-1).max() <= 1 + tolerance)
        causal = not maps.triu(1).any()
        if self.head and causal != info.causal:
            raise LayerbankError(
                f"The attention of {self.source.spelt} is {'' if causal else 'not '}causal, which does not "
                "fit its language-model head, so its surprisal is not defined. Leave out --surprisal."
            )
        self.info = replace(
            info, causal=causal, has_mask=info.has_mask and not causal, static_width=self.embeddings.shape[1]
        )

    def check_finite(self, values: Any) -> None:
        if not values.isfinite().all():
            raise not_finite(self.source)

    @property
    def embeddings(self) -> Any:
        return self.inner.get_input_embeddings().weight

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """Whatever the calling program has set, float32 means float32."""
        cuda, onednn = "tf32" if self.source.options.precision == "tf32" else "ieee", torch.backends.mkldnn
        # Convolutions have switches of their own, and cuDNN's is on by default.
        wanted = [(torch.backends.cuda.matmul, cuda), (torch.backends.cudnn.conv, cuda)]
        wanted += [(onednn.matmul, "ieee"), (onednn.conv, "ieee")]
        before = [(backend, backend.fp32_precision) for backend, _ in wanted]
        for backend, value in wanted:
            backend.fp32_precision = value
        try:
            with torch.autocast(self.device.type, enabled=False):
                yield
        finally:
            for backend, value in before:
                backend.fp32_precision = value

    @contextmanager
    def _first_blocks(self, count: int) -> Iterator[None]:
        """Run only `count` blocks, and keep the last one's output for the thread that ran it."""

        def keep(module: Any, inputs: Any, output: Any) -> None:
            self._cut.state = output[0] if isinstance(output, tuple | list) else output

        blocks = list(self._blocks)
        hook = blocks[count - 1].register_forward_hook(keep)
        del self._blocks[count:]
        try:
            yield
        finally:
            self._blocks.extend(blocks[count:])
            hook.remove()

    @contextmanager
    def set_for(self, depth: int, *, attention: bool) -> Iterator[None]:
        """Inside, calls give layers up to `depth` at least, and several threads may make them at once."""
        implementation = "sdpa" if self._can_fuse and not attention else "eager"
        if self.inner.config._attn_implementation != implementation:
            self.inner.set_attn_implementation(implementation)
        self._options = {"output_hidden_states": True, "output_attentions": attention}
        self._options |= {"use_cache": False} if getattr(self.inner.config, "use_cache", False) else {}
        with ExitStack() as stack:
            stack.enter_context(self._precision())
            if self._blocks is not None and depth < self.info.depth:
                stack.enter_context(self._first_blocks(max(depth, 1)))
            yield

    def __call__(self, ids: Any, mask: Any) -> Call:
        """Only inside `set_for`."""
        vars(self._cut).clear()  # of a call that failed
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self._token_types:  # in one text only the last token's can differ, as XLNet's <cls> does
            last = mask.sum(1, keepdim=True) - 1
            types = torch.full_like(ids, self._token_types[0])
            inputs["token_type_ids"] = types.scatter_(1, last, self._token_types[-1])
        output = self.inner(**inputs, **self._options)
        hidden = list(output.hidden_states)
        # Some families put the last state through a final norm, which a middle layer must not get.
        hidden[-1] = vars(self._cut).pop("state", hidden[-1])
        return Call(hidden, list(output.attentions or ()), output.last_hidden_state)


def not_finite(source: Source) -> LayerbankError:
    remedy = "Use --precision float32." if "16" in source.options.precision else "Check its weights."
    return LayerbankError(
        f"{source.spelt} gave inf or NaN in {source.options.precision}, so the run stopped. {remedy}"
    )
