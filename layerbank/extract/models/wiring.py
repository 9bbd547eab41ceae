"""Handing a model's values over as it computes them, so that a pass never holds all its layers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

import torch

from layerbank.extract.models import sites
from layerbank.store.format import ModelInfo

# `hidden`, `map` or a point in a block, as in `sites.module_at`; and a layer. A map is
# [row, head, query, key], and all else is [row * token, width].
Tap = tuple[str, int]
LAST = ("last", 0)  # the states that a head takes. They come after all others.

Tensors = Mapping[str, Any]  # a model's keyword arguments
Receive = Callable[[Tap, Any], None]
Run = Callable[[Tensors, Receive], None]
_Pick = Callable[[Any, Any], Any]  # a value from a module's inputs and its output


class _Enough(Exception):
    """Leaves a call of the model after the last block that is needed."""


def collect(run: Run, inputs: Tensors) -> dict[Tap, Any]:
    """Copies of all that a call hands over, for a trial."""
    values: dict[Tap, Any] = {}
    with torch.inference_mode():
        run(inputs, lambda tap, tensor: values.update({tap: tensor.clone()}))
    return values


@dataclass(frozen=True, eq=False)
class Wiring:
    """Where a model's values appear.

    At first its states and maps are those that it returns at the end. `with_hooks` finds them
    sooner, in its modules.
    """

    stack: Any
    config: Any
    blocks: Any  # or None, if its layers share their weights
    info: ModelInfo
    device: Any  # where values are handed over
    starts_late: bool = False  # Mamba's list of states lacks the embeddings
    is_hooked: bool = False
    # By layer: the module that gives its map, and the map's place in that module's output.
    attention: Mapping[int, tuple[Any, int]] = field(default_factory=dict)
    holds_maps: bool = True  # whether those give a map only if the model is to return them all

    @property
    def hidden_taps(self) -> list[Tap]:
        return [("hidden", layer) for layer in range(self.info.depth + 1)]

    @property
    def map_taps(self) -> list[Tap]:
        layers = range(1, self.info.depth + 1)
        return [("map", layer) for layer in layers if layer not in self.info.without_attention]

    def call(self, inputs: Tensors, *, states: bool, maps: bool) -> Any:
        """The model's own output."""
        options = {"use_cache": False} if getattr(self.stack.config, "use_cache", False) else {}
        return self.stack(**inputs, output_hidden_states=states, output_attentions=maps, **options)

    def returned(self, output: Any) -> dict[Tap, Any]:
        """What the model's own output holds, in its own shapes."""
        last = output.last_hidden_state
        if self.is_hooked:
            return {("hidden", self.info.depth): last, LAST: last}
        states = list(output.hidden_states)
        if self.starts_late:
            del states[-2]  # the last block's output, before the final norm
        layers = (layer for layer in count(1) if layer not in self.info.without_attention)
        maps = (values for values in output.get("attentions") or () if values is not None)
        found = {("hidden", n): values for n, values in enumerate(states, int(self.starts_late))}
        found |= {("map", layer): values for layer, values in zip(layers, maps, strict=False)}
        return found | {LAST: last}

    def _source(self, tap: Tap) -> tuple[Any, _Pick] | None:
        """The module in whose call a tap appears, and where. None if only the output has it."""
        point, layer = tap
        if point == "map" and self.is_hooked:
            module, place = self.attention[layer]
            return module, lambda inputs, output: output[place]
        if tap == ("hidden", 0) and (self.is_hooked or self.starts_late):
            return self.blocks[0], _first_input
        if point == "hidden" and self.is_hooked and layer < self.info.depth:
            return self.blocks[layer - 1], _first_output
        if point in ("hidden", "map") or tap == LAST:
            return None
        module = sites.module_at(self.config, self.blocks[layer - 1], point)
        return module, _first_input if point in sites.INPUTS else _first_output

    @contextmanager
    def _listening(self, taps: Collection[Tap], receive: Receive) -> Iterator[None]:
        """Hooks for those of `taps` that appear in a module, with values in their own shapes."""

        def hook(tap: Tap, pick: _Pick, _: Any, arguments: Any, options: Any, output: Any) -> None:
            receive(tap, pick((*arguments, *options.values()), output))

        with ExitStack() as hooks:
            for tap in taps:
                if source := self._source(tap):
                    module, pick = source
                    listener = partial(hook, tap, pick)
                    hooks.enter_context(module.register_forward_hook(listener, with_kwargs=True))
            yield

    @contextmanager
    def running(self, taps: Collection[Tap], blocks: int) -> Iterator[Run]:
        """A `Run` that hands over `taps`, and runs only so many blocks. Threads may share it."""
        at_end = [tap for tap in taps if not self._source(tap)]
        at_end.sort(key=lambda tap: tap == LAST)
        asks_for_maps = self.holds_maps and any(point == "map" for point, _ in taps)
        current = threading.local()

        def hand_over(tap: Tap, values: Any) -> None:
            if tap[0] != "map":
                if values.shape[:2] != current.shape:
                    raise RuntimeError(f"{tap} is {tuple(values.shape)}, unlike the tokens")
                values = values.flatten(0, 1)
            current.receive(tap, values.to(self.device))

        def run(inputs: Tensors, receive: Receive) -> None:
            current.shape = inputs["input_ids"].shape
            current.receive = receive
            try:
                with suppress(_Enough):
                    output = self.call(inputs, states=not self.is_hooked, maps=asks_for_maps)
                    returned = self.returned(output)
                    for tap in at_end:
                        hand_over(tap, returned[tap])
            finally:
                del current.receive  # which holds the batch's features

        with self._listening(taps, hand_over), ExitStack() as stopping:
            if blocks < self.info.depth:
                stopping.enter_context(self.blocks[blocks - 1].register_forward_hook(_stop))
            yield run

    def with_hooks(self, inputs: Tensors) -> Wiring:
        """With hooks, if on a trial they see just what the model returns. Needs eager attention."""
        with suppress(Exception):  # a model that is built in another way fails in its own way
            hooked = replace(self, is_hooked=True, attention=self._attention_modules(inputs))
            if hooked._sees_the_output(self, inputs):
                return replace(hooked, holds_maps=not hooked._gives_maps_unasked(inputs))
        return self

    def _attention_modules(self, inputs: Tensors) -> dict[int, tuple[Any, int]]:
        """For each layer, the first module whose output holds the very map that is returned."""
        outputs = []  # which stay alive, so that no two have the same id
        sources: dict[int, tuple[Any, int]] = {}

        def note(module: Any, arguments: Any, output: Any) -> None:
            outputs.append(output)
            for place, values in enumerate(output if isinstance(output, tuple | list) else ()):
                sources.setdefault(id(values), (module, place))

        with ExitStack() as hooks:
            for module in self.stack.modules():
                hooks.enter_context(module.register_forward_hook(note))
            returned = self.returned(self.call(inputs, states=True, maps=True))
        return {layer: sources[id(returned[point, layer])] for point, layer in self.map_taps}

    def _sees_the_output(self, plain: Wiring, inputs: Tensors) -> bool:
        """Both ways listen to one call, so that not even rounding can set them apart."""
        seen = {}

        def note(tap: Tap, values: Any) -> None:
            if tap in seen:
                raise RuntimeError("a module serves several layers")
            seen[tap] = values.clone()

        with self._listening([*self.hidden_taps, *self.map_taps], note):
            returned = plain.returned(plain.call(inputs, states=True, maps=True))
        seen[self.hidden_taps[-1]] = returned.pop(LAST)
        return all(_are_equal(seen[tap], values) for tap, values in returned.items())

    def _gives_maps_unasked(self, inputs: Tensors) -> bool:
        unasked = replace(self, holds_maps=False)
        with suppress(Exception), unasked.running(self.map_taps, self.info.depth) as run:
            return all(values.ndim == 4 for values in collect(run, inputs).values())
        return False


def _first_input(inputs: Any, output: Any) -> Any:
    return inputs[0]


def _first_output(inputs: Any, output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) else output


def _stop(*_: Any) -> None:
    raise _Enough


def _are_equal(one: Any, other: Any) -> bool:
    return torch.equal(one.nan_to_num(), other.nan_to_num().to(one.device))
