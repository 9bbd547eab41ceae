"""Options of `extract`: how models are loaded, which features are kept, and the run itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from layerbank.errors import LayerbankError
from layerbank.options import common
from layerbank.options._groups import Options, field_of
from layerbank.options._option import Option
from layerbank.options._syntax import parse_pairs
from layerbank.options.common import SITES, Layers
from layerbank.options.storing import Backend

Precision = Annotated[
    str,
    Option(
        help="The precision that the model runs in.",
        choices=("float32", "tf32", "bfloat16", "float16"),
    ),
]
RandomWeights = Annotated[
    int | None,
    Option(
        help="Use an untrained copy of the model, with weights drawn from this seed.",
        metavar="SEED",
        least=0,
        most=2**63 - 1,
    ),
]
Bos = Annotated[
    bool | None,
    Option(
        help="Begin each text of a causal model with its start (BOS) token, if it has one. "
        "A chat template is left as it is.",
        flags="--bos/--no-bos",
    ),
]
Chat = Annotated[
    bool, Option(help="Wrap each text in the model's chat template, as a user message.")
]
SpecialTokens = Annotated[
    bool,
    Option(
        help="Treat special tokens in your text, such as [MASK], as special tokens and not as "
        "plain text."
    ),
]
Pair = Annotated[bool, Option(help="Give an encoder the context and the text as its two segments.")]
Window = Annotated[
    int | None,
    Option(
        help="Run long texts in overlapping windows of at most N tokens. No attention is stored.",
        metavar="N",
        least=2,
    ),
]
TrustRemoteCode = Annotated[
    bool, Option(help="Let a model run the Python code that comes with it.")
]


@dataclass(frozen=True)
class Loading(Options):
    precision: str = field_of(Precision, "float32")
    random_weights: int | None = field_of(RandomWeights)
    bos: bool = field_of(Bos, True)
    chat: bool = field_of(Chat, False)
    special_tokens: bool = field_of(SpecialTokens, False)
    pair: bool = field_of(Pair, False)
    window: int | None = field_of(Window)
    trust_remote_code: bool = field_of(TrustRemoteCode, False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window and (self.chat or self.pair):
            whole = "a pair of segments" if self.pair else "a chat template"
            raise LayerbankError(
                f"--window would cut {whole} apart. Leave it out, and shorten the texts."
            )


Device = Annotated[
    str | None,
    Option(
        help="cpu, mps, cuda or cuda:N. A list such as cuda:0,cuda:1 starts a worker on each. "
        "Default: cuda if available, then mps, then cpu.",
        metavar="DEVICE",
    ),
]
DeviceMap = Annotated[
    str | None,
    Option(
        help="Spread a large model's weights over GPUs, main memory and disk.", choices=("auto",)
    ),
]
MaxMemory = Annotated[
    Mapping[str, str | int] | str | Sequence[str] | None,
    Option(
        help="The memory that --device-map may fill with weights, as in cuda:0=20GB or cpu=1GB; "
        "repeatable. A device that is not named is not used.",
        metavar="DEVICE=SIZE",
        many=True,
        parse=lambda values: parse_pairs(values, "DEVICE=SIZE"),
    ),
]


@dataclass(frozen=True)
class Placing(Options):
    device: str | None = field_of(Device)
    device_map: str | None = field_of(DeviceMap)
    max_memory: Mapping[str, str | int] | None = field_of(MaxMemory)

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


Attention = Annotated[
    bool | None, Option(help="Store attention maps.", flags="--attention/--no-attention")
]
Tokens = Annotated[bool, Option(help="Store every token's vectors.", flags="--tokens/--no-tokens")]
Masked = Annotated[
    bool | None,
    Option(
        help="Store the targets' vectors from a second pass in which they are masked. "
        "Default: yes if DATA has both targets and labels.",
        flags="--masked/--no-masked",
    ),
]
PadStates = Annotated[
    bool, Option(help="Store the hidden states of padding tokens, which --pooling concat needs.")
]
Surprisal = Annotated[
    bool, Option(help="Store each token's surprisal, from the language-model head.")
]
Lens = Annotated[
    bool,
    Option(
        help="Store what each layer would predict: surprisal and five guesses. Implies --surprisal."
    ),
]
Attribution = Annotated[
    bool,
    Option(help="Store what each head and MLP adds to each token's logit. Implies --surprisal."),
]
Sites = Annotated[
    str | Sequence[str] | None,
    Option(
        help="Also store the vectors of this part of each layer; repeatable.",
        flags="--site",
        choices=SITES,
        many=True,
    ),
]
Dtype = Annotated[
    str,
    Option(
        help="The number type to store. compact nearly halves the size of token states and "
        "attention, and moves each vector by up to 2% of its length.",
        choices=("compact", "float16", "float32"),
    ),
]


@dataclass(frozen=True)
class Features(Options):
    attention: bool = field_of(Attention, True)
    tokens: bool = field_of(Tokens, True)
    masked: bool | None = field_of(Masked)
    pad_states: bool = field_of(PadStates, False)
    surprisal: bool = field_of(Surprisal, False)
    lens: bool = field_of(Lens, False)
    attribution: bool = field_of(Attribution, False)
    sites: Sequence[str] | None = field_of(Sites)
    layers: Sequence[int] | None = field_of(Layers)
    dtype: str = field_of(Dtype, "float16")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "surprisal", self.surprisal or self.lens or self.attribution)
        if self.pad_states and not self.tokens:
            raise LayerbankError(
                "--pad-states needs the hidden states of the other tokens too. Leave out "
                "--no-tokens."
            )


Name = Annotated[
    str | None,
    Option(
        help="The dataset's name in the store. Default: the file's name without its extension.",
        metavar="DATASET",
    ),
]
Replace = Annotated[
    bool,
    Option(
        help="Replace the stored dataset of this name, even if over a tenth of its rows would go."
    ),
]
OnBadRow = Annotated[
    str,
    Option(
        help="What to do if rows cannot be used: stop before running the model, or skip them.",
        choices=("stop", "skip"),
    ),
]
DryRun = Annotated[bool, Option(help="Only check the rows and say how much would be written.")]


@dataclass(frozen=True)
class Extracting(Options):
    name: str | None = field_of(Name)
    replace: bool = field_of(Replace, False)
    backend: str | None = field_of(Backend)
    on_bad_row: str = field_of(OnBadRow, "stop")
    dry_run: bool = field_of(DryRun, False)


@dataclass(frozen=True)
class Workers(Options):
    workers: int | None = field_of(common.Workers)
    scheduler: str | None = field_of(common.Scheduler)

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise LayerbankError(
                "--workers starts a cluster and --scheduler joins one. Give only one of them."
            )
        super().__post_init__()
