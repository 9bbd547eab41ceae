"""The error and speed of each --precision and --dtype, against plain float32 calls on a CPU."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.extraction import prepare

_COMPARED = 20  # sentences


def measure(model, device, sentences, store, precision, dtype):
    import torch
    import transformers

    import layerbank

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    done = layerbank.extract.extract(
        sentences, store, model, device=device, bos=False, precision=precision, dtype=dtype
    )
    view, tokenizer = (
        layerbank.open(store).view(),
        transformers.AutoTokenizer.from_pretrained(model),
    )
    plain = transformers.AutoModel.from_pretrained(
        model, dtype=torch.float32, attn_implementation="eager"
    )
    errors = []  # [sentence, (hidden, attention)]: the worst layer's relative Frobenius error
    for row, sentence in enumerate(sentences[:_COMPARED]):
        with torch.no_grad():
            output = plain(
                **tokenizer(sentence, return_tensors="pt"),
                output_hidden_states=True,
                output_attentions=True,
            )
        pairs = [(view.hidden(row), output.hidden_states), (view.attention(row), output.attentions)]
        errors.append(
            [
                max(
                    np.linalg.norm(a - b[0].numpy()) / np.linalg.norm(b[0].numpy())
                    for a, b in zip(*pair, strict=True)
                )
                for pair in pairs
            ]
        )
    return [
        *(f"{error:.1e}" for error in np.max(errors, axis=0)),
        f"{(done.tokens / done.seconds).item():,.0f}",
    ]


def main(arguments=None):
    parser = harness.parser(__doc__)
    harness.add_model_options(parser, sentences=200)
    options = parser.parse_args(arguments)
    sentences = harness.read_sentences(options)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        model, device, _ = harness.fresh(prepare, options, folder)
        precisions = ["float32", *["tf32"] * device.startswith("cuda"), "float16", "bfloat16"]
        harness.print_table(
            ["`--precision`", "`--dtype`", "Hidden states", "Attention", "Tokens a second"],
            [
                [
                    *setting,
                    *harness.fresh(
                        measure, model, device, sentences, Path(folder, "-".join(setting)), *setting
                    ),
                ]
                for setting in [
                    ("float32", "float32"),
                    *((precision, "float16") for precision in precisions),
                ]
            ],
        )
