"""Options of `extract`: how models are loaded, which features are kept, and the run itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from layerbank.errors import LayerbankError
from layerbank.options._declare import Options, option
from layerbank.options._syntax import parse_layers


@dataclass(frozen=True)
class Loading(Options):
    precision: str = option(
        "float32", "The number type to compute in.", choices=("float32", "tf32", "bfloat16", "float16")
    )
    random_weights: int | None = option(
        None, "Use the same architecture, untrained.", metavar="SEED", least=0, most=2**63 - 1
    )
    bos: bool = option(False, "Put the start token before each text, where the tokenizer adds none.")
    chat: bool = option(False, "Wrap each text in the model's chat template, as a user's turn.")
    special_tokens: bool = option(False, "Read special tokens in a text, such as [MASK] or <e1>, whole.")
    trust_remote_code: bool = option(False, "Let a model run the Python code that comes with it.")


@dataclass(frozen=True)
class Features(Options):
    attention: bool = option(True, "Keep attention maps.", flags="--attention/--no-attention")
    tokens: bool = option(True, "Keep every token's hidden states.", flags="--tokens/--no-tokens")
    masked: bool | None = option(
        None, "Keep masked target vectors. Default: with labels and targets.", flags="--masked/--no-masked"
    )
    pad_states: bool = option(False, "Keep the states of padding, for --pooling concat.")
    surprisal: bool = option(False, "Keep each token's surprisal, from the language-model head.")
    layers: Sequence[int] | None = option(
        None, "Only these layers. Default: all.", metavar="0,8-12", parse=parse_layers
    )
    dtype: str = option(
        "float16",
        "The number type to store. compact rounds token states and attention by up to 2%, and nearly "
        "halves them.",
        choices=("compact", "float16", "float32"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pad_states and not self.tokens:
            raise LayerbankError(
                "--pad-states continues each sentence's token states. Leave out --no-tokens."
            )


@dataclass(frozen=True)
class Extracting(Options):
    name: str | None = option(
        None, "The dataset's name in the store. Default: the file's stem.", metavar="DATASET"
    )
    replace: bool = option(False, "Take the name from a dataset that shares no text with this one.")
    device: str | None = option(
        None,
        "cpu, mps, cuda or cuda:N; cuda:0,cuda:1 starts a worker on each. Default: the best there is.",
        metavar="DEVICE",
    )
    backend: str | None = option(
        None, "The segments' format in a new folder. Default: zarr.", choices=("zarr", "hdf5")
    )
    on_bad_row: str = option(
        "stop", "Stop before computing, or go on and record the row as skipped.", choices=("stop", "skip")
    )
    dry_run: bool = option(False, "Check the rows and say how much would be written.")
