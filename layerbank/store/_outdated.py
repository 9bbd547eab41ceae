"""Telling readers of an old store where today's `extract` would give the model another input."""

from __future__ import annotations

from layerbank.store._catalog import Catalog
from layerbank.store.format import DatasetInfo, ModelInfo, has_clinging_text


def mention_old_inputs(catalog: Catalog, dataset: DatasetInfo, model: ModelInfo) -> None:
    """The stored values stay readable. Extracting again computes only the rows that differ."""
    key = model.id, dataset.name
    if not model.legacy or key in catalog.doubts:
        return
    catalog.doubts[key] = []  # so that the table is searched once, whatever is found
    table = catalog.stored_table(dataset)
    is_joined = dataset.schema.context and not (dataset.clinging or model.chat or model.pair)
    if dataset.schema.conversations and not dataset.schema.tools and "tools" in table.names:
        fault = "its column `tools` never reached the chat template"
    elif is_joined and has_clinging_text(table.frame, table.info.schema):
        fault = (
            "a space was put between some contexts and texts where none belongs, as before a comma"
        )
    else:
        return
    sentence = (
        f"{dataset.name!r} was extracted with {model.label} before 2.0, when {fault}. "
        "Run `layerbank extract` on it again, which computes only those rows."
    )
    catalog.doubt(model, sentence, dataset.name)
