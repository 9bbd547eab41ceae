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
        "float32", "The precision that the model runs in.", choices=("float32", "tf32", "bfloat16", "float16")
    )
    random_weights: int | None = option(
        None,
        "Use an untrained copy of the model, with weights drawn from this seed.",
        metavar="SEED",
        least=0,
        most=2**63 - 1,
    )
    bos: bool = option(False, "Put the start (BOS) token before each text if the tokenizer does not.")
    chat: bool = option(False, "Wrap each text in the model's chat template, as a user message.")
    special_tokens: bool = option(
        False, "Treat special tokens in your text, such as [MASK], as special tokens and not as plain text."
    )
    trust_remote_code: bool = option(False, "Let a model run the Python code that comes with it.")


@dataclass(frozen=True)
class Features(Options):
    attention: bool = option(True, "Store attention maps.", flags="--attention/--no-attention")
    tokens: bool = option(True, "Store every token's hidden states.", flags="--tokens/--no-tokens")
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
    layers: Sequence[int] | None = option(
        None,
        "Only these layers; 0 is the embedding output. Default: all.",
        metavar="0,8-12",
        parse=parse_layers,
    )
    dtype: str = option(
        "float16",
        "The number type to store. compact nearly halves the size of token states and attention, and "
        "changes each value by up to 2%.",
        choices=("compact", "float16", "float32"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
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
    replace: bool = option(False, "Replace the stored dataset of the same name, even if it has other texts.")
    device: str | None = option(
        None,
        "cpu, mps, cuda or cuda:N. A list such as cuda:0,cuda:1 starts a worker on each. "
        "Default: cuda if available, then mps, then cpu.",
        metavar="DEVICE",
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
