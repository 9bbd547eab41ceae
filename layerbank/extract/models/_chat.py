"""A text as a user's turn in a model's chat template."""

from __future__ import annotations

import re
from datetime import datetime
from typing import Any

import numpy as np

from layerbank.errors import LayerbankError

# Some templates print today's date, which would give each day its own values.
_DAY = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARK = "layerbank-marks-the-text"


class Chat:
    def __init__(self, tokenizer: Any, spelt: str) -> None:
        if not tokenizer.chat_template:
            raise LayerbankError(f"{spelt} has no chat template. Leave out --chat.")
        if not getattr(tokenizer, "is_fast", False):
            raise LayerbankError(
                f"The tokenizer of {spelt} gives no offsets, which --chat needs. Leave it out."
            )
        self._tokenizer = tokenizer
        self._template = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), tokenizer.get_chat_template())
        if self.wrap(_MARK).count(_MARK) != 1:
            raise LayerbankError(f"The chat template of {spelt} does not hold the user's text exactly once.")
        self._before, _, self._after = self.wrap(_MARK).partition(_MARK)

    def wrap(self, text: str) -> str:
        return self._tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            add_generation_prompt=True,
            tokenize=False,
            chat_template=self._template,
        )

    def unwrap(self, text: str, wrapped: str, table: np.ndarray) -> bool:
        """Mark the template's tokens as special, and point the others' offsets into `text`.

        Returns False if the template did more to the text than trim it.
        """
        start, stop = len(self._before), len(wrapped) - len(self._after)
        inside = wrapped[start:stop]
        is_kept = inside in text and inside.strip() == text.strip()
        if wrapped != self._before + inside + self._after or not is_kept:
            return False
        table[:, 3] = (table[:, 2] <= start) | (table[:, 1] >= stop)
        table[:, 1:3] = table[:, 1:3].clip(start, stop) - start + text.index(inside)
        return True
