"""`layerbank explore`."""

from __future__ import annotations

import click


@click.command("explore")
@click.argument("store")
@click.option(
    "--port",
    type=int,
    metavar="N",
    help="The port to serve on. Default: 8642, or a free one if that is taken.",
)
@click.option(
    "--no-browser",
    "browser",
    flag_value=False,
    default=True,
    help="Print the address, but do not open a browser.",
)
def command(store: str, port: int | None, browser: bool) -> None:
    """Explore STORE in the browser.

    Shows each sentence's attention, nearest words, surprisal, logit lens and most active features,
    and a map of all rows. Runs until Ctrl+C.
    """
    from layerbank.explore import explore

    explore(store, port=port, browser=browser)
