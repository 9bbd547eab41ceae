"""The install without torch. `python -m layerbank.light` prints its requirements.

This module needs none of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from layerbank.errors import LayerbankError

__all__: list[str] = []

# As in setup.cfg. accelerate would bring torch with it.
LEFT_OUT = {"torch": ">=2.11,<3", "transformers": ">=5.17,<6", "accelerate": ">=1.15,<2"}


@contextmanager
def needing_torch(purpose: str) -> Iterator[None]:
    """Around the first import of anything that the light install leaves out."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in (*LEFT_OUT, "tokenizers"):  # which comes with transformers
            raise
        wanted = " ".join(f'"{name}{versions}"' for name, versions in LEFT_OUT.items())
        raise LayerbankError(
            f"{purpose} needs packages that are not installed. Add them with: pip install {wanted}"
        ) from error


if __name__ == "__main__":
    from importlib.metadata import requires

    for line in requires("layerbank") or ():
        if "extra ==" not in line and not line.startswith(tuple(LEFT_OUT)):
            print(line)
