"""Options of `extract`: how models are loaded, which features are kept, and the run itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from layerbank.errors import LayerbankError
from layerbank.options._declare import Options, option
from layerbank.options._jobs import SITES
from layerbank.options._syntax import parse_layers, parse_pairs


@dataclass(frozen=True)
class Loading(Options):
    precision: str = option(
        "float32",
        "The precision that the model runs in.",
        choices=("float32", "tf32", "bfloat16", "float16"),
    )
    random_weights: int | None = option(
        None,
        "Use an untrained copy of the model, with weights drawn from this seed.",
        metavar="SEED",
        least=0,
        most=2**63 - 1,
    )
    bos: bool = option(
        True,
        "Begin each text of a causal model with its start (BOS) token, if it has one. "
        "A chat template is left as it is.",
        flags="--bos/--no-bos",
    )
    chat: bool = option(False, "Wrap each text in the model's chat template, as a user message.")
    special_tokens: bool = option(
        False,
        "Treat special tokens in your text, such as [MASK], as special tokens and not as plain text.",
    )
    pair: bool = option(False, "Give an encoder the context and the text as its two segments.")
    window: int | None = option(
        None,
        "Run long texts in overlapping windows of at most N tokens. No attention is stored.",
        metavar="N",
        least=2,
    )
    trust_remote_code: bool = option(False, "Let a model run the Python code that comes with it.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window and (self.chat or self.pair):
            whole = "a pair of segments" if self.pair else "a chat template"
            raise LayerbankError(
                f"--window would cut {whole} apart. Leave it out, and shorten the texts."
            )


@dataclass(frozen=True)
class Placing(Options):
    device: str | None = option(
        None,
        "cpu, mps, cuda or cuda:N. A list such as cuda:0,cuda:1 starts a worker on each. "
        "Default: cuda if available, then mps, then cpu.",
        metavar="DEVICE",
    )
    device_map: str | None = option(
        None, "Spread a large model's weights over GPUs, main memory and disk.", choices=("auto",)
    )
    max_memory: Mapping[str, str | int] | None = option(
        None,
        "The memory that --device-map may fill with weights, as in cuda:0=20GB or cpu=1GB; repeatable. "
        "A device that is not named is not used.",
        metavar="DEVICE=SIZE",
        many=True,
        parse=lambda values: parse_pairs(values, "DEVICE=SIZE"),
    )

    @property
    def spreads(self) -> bool:
        return bool(self.device_map or self.max_memory)

    @property
    def devices(self) -> Sequence[str | None]:
        """One for each worker, or a single one for all."""
        if self.max_memory:  # inputs go to the first GPU
            return [min(map(str, self.max_memory), key=lambda name: (name == "cpu", name))]
        return [part.strip() for part in self.device.split(",")] if self.device else [None]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spreads and self.device:
            raise LayerbankError(
                "--device-map chooses the devices. Name them in --max-memory, not --device."
            )


@dataclass(frozen=True)
class Features(Options):
    attention: bool = option(True, "Store attention maps.", flags="--attention/--no-attention")
    tokens: bool = option(True, "Store every token's vectors.", flags="--tokens/--no-tokens")
    masked: bool | None = option(
        None,
        "Store the targets' vectors from a second pass in which they are masked. "
        "Default: yes if DATA has both targets and labels.",
        flags="--masked/--no-masked",
    )
    pad_states: bool = option(
        False, "Store the hidden states of padding tokens, which --pooling concat needs."
    )
    surprisal: bool = option(False, "Store each token's surprisal, from the language-model head.")
    lens: bool = option(
        False,
        "Store what each layer would predict: surprisal and five guesses. Implies --surprisal.",
    )
    attribution: bool = option(
        False, "Store what each head and MLP adds to each token's logit. Implies --surprisal."
    )
    sites: Sequence[str] | None = option(
        None,
        "Also store the vectors of this part of each layer; repeatable.",
        flags="--site",
        choices=SITES,
        many=True,
    )
    layers: Sequence[int] | None = option(
        None,
        "Only these layers; 0 is the embedding output. Default: all.",
        metavar="0,8-12",
        parse=parse_layers,
    )
    dtype: str = option(
        "float16",
        "The number type to store. compact nearly halves the size of token states and attention, and "
        "moves each vector by up to 2% of its length.",
        choices=("compact", "float16", "float32"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "surprisal", self.surprisal or self.lens or self.attribution)
        if self.pad_states and not self.tokens:
            raise LayerbankError(
                "--pad-states needs the hidden states of the other tokens too. Leave out --no-tokens."
            )


@dataclass(frozen=True)
class Extracting(Options):
    name: str | None = option(
        None,
        "The dataset's name in the store. Default: the file's name without its extension.",
        metavar="DATASET",
    )
    replace: bool = option(
        False, "Replace the stored dataset of the same name, even if it has other texts."
    )
    backend: str | None = option(
        None, "The file format inside a new store folder. Default: zarr.", choices=("zarr", "hdf5")
    )
    on_bad_row: str = option(
        "stop",
        "What to do if rows cannot be used: stop before running the model, or skip them.",
        choices=("stop", "skip"),
    )
    dry_run: bool = option(False, "Only check the rows and say how much would be written.")
