"""Telling readers of an old store where today's `extract` would give the model another input."""

from __future__ import annotations

import logging

from layerbank.store._catalog import Catalog
from layerbank.store.format import DatasetInfo, ModelInfo, has_clinging_text

log = logging.getLogger(__name__)


def mention_old_inputs(catalog: Catalog, dataset: DatasetInfo, model: ModelInfo) -> None:
    """The stored values stay readable. Extracting again computes only the rows that differ."""
    if not model.legacy or (key := f"{model.id}#{dataset.table}") in catalog.chosen_names:
        return
    catalog.chosen_names.add(key)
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
    log.warning(
        "%r was extracted with %s before 2.0, when %s. Run `layerbank extract` on it again, which "
        "computes only those rows.",
        dataset.name,
        model.label,
        fault,
    )
