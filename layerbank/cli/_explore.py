"""`layerbank explore`."""

from __future__ import annotations

import click


@click.command("explore")
@click.argument("store")
@click.option("--port", type=int, metavar="N", help="Default: 8642, or a free one if that is taken.")
@click.option("--no-browser", "browser", flag_value=False, default=True, help="Only print the address.")
def command(store: str, port: int | None, browser: bool) -> None:
    """Look inside STORE in the browser, until Ctrl+C."""
    from layerbank.explore import explore

    explore(store, port=port, browser=browser)
