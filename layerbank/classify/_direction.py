"""`classify direction`: a linear classifier's weights, in the model's own units."""

from __future__ import annotations

import json
import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from layerbank.classify._classifier import load, output_file
from layerbank.classify.inputs import unit_rows
from layerbank.errors import LayerbankError
from layerbank.files import replacing
from layerbank.options import checks_arguments

log = logging.getLogger(__name__)


@checks_arguments
def direction(classifier: str | os.PathLike[str], *, out: str | os.PathLike[str]) -> pd.DataFrame:
    """Write a linear classifier's directions to the safetensors file `out`, and return a row each.

    For each of its layers N, the file has `direction.N` [class, width] and `bias.N` [class], in the
    model's own units: `argmax(direction @ vector + bias)` is that layer's prediction. The probe
    `linear` scales each vector first, so for it this is exact only for vectors of the length that
    the metadata give.
    """
    loaded = load(classifier)
    record = loaded.record
    if len(loaded.probe.saved) > 1 or not loaded.features.is_one_vector:
        raise LayerbankError(
            f"{classifier} is the probe {record.probe} on {record.features}. A direction needs "
            "--probe means, logistic or linear on one vector, such as pooled:last or "
            "contextual:mean."
        )
    path = output_file(out, "direction.safetensors")
    if path.resolve().parent == Path(classifier).resolve():
        raise LayerbankError(
            f"{classifier} must hold the classifier alone. Give an --out elsewhere."
        )

    metadata = {
        "model": record.model["name"],
        "revision": record.model["revision"],
        "site": record.site,
        "classes": json.dumps(record.classes),
        "features": record.features,
    }
    lengths = dict.fromkeys(record.layers, 1.0)
    if loaded.probe.from_vectors is unit_rows:
        lengths = dict(zip(record.layers, record.training["lengths"], strict=True))
        metadata["lengths"] = json.dumps(lengths)
        log.warning(
            "The probe linear scales each vector, so its biases are exact only for vectors of the "
            "length in the file's metadata. Those of means and logistic are exact for any."
        )

    tensors = {}
    lines = []
    for index, layer in enumerate(record.layers):
        weight, bias = loaded.dense("output", index)
        calibration = record.training["factors"][index]
        weight = weight / calibration / lengths[layer]
        bias = bias / calibration
        tensors[f"direction.{layer}"] = weight
        tensors[f"bias.{layer}"] = bias
        line = {"layer": layer, "class": record.classes or [record.label]}
        lines.append(pd.DataFrame(line).assign(length=np.linalg.norm(weight, axis=1), bias=bias))
    with replacing(path) as unfinished:
        unfinished.write_bytes(safetensors.numpy.save(tensors, metadata))
    return pd.concat(lines, ignore_index=True)
