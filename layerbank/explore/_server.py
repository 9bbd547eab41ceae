"""The server: the page's files and its answers, on loopback, for this page alone."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import json
import logging
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from layerbank.errors import LayerbankError
from layerbank.explore import (
    _attention,
    _features,
    _legend,
    _lens,
    _map,
    _neighbours,
    _rows,
    _words,
)
from layerbank.explore._query import Query, Shelf, trouble
from layerbank.explore._token import launch_page, user_token
from layerbank.options import checks_arguments
from layerbank.store import StoreLike

log = logging.getLogger(__name__)

_USUAL_PORT = 8642  # so that a saved link works after a restart
_COOKIE_SECONDS = 365 * 24 * 3600
_ANSWERS: dict[str, Callable[[Query], Any]] = {
    "store": _rows.store,
    "view": _rows.describe,
    "rows": _rows.page,
    "match": _rows.match,
    "holders": _rows.holders,
    "values": _rows.values,
    "row": _words.row,
    "neighbours": _neighbours.closest,
    "grid": _attention.grid,
    "head": _attention.head,
    "ranking": _attention.ranking,
    "lens": _lens.lens,
    "attribution": _lens.attribution,
    "features": _features.features,
    "examples": _features.examples,
    "map": _map.points,
    "legend": _legend.legend,
}
# These read a whole layer. They take turns, and one that the page has given up on is never started.
_SLOW = ("neighbours", "map", "examples")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _guard(token: str) -> Middleware:
    """Lets only the user's own page through, by the token in its address or in a cookie."""
    # A browser shares cookies among ports, and another port may be a tunnel to another machine.
    cookie = f"layerbank-{hashlib.sha256(token.encode()).hexdigest()[:8]}"

    def is_token(given: str) -> bool:
        return given.isascii() and secrets.compare_digest(given, token)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site can point its name at loopback. Any port passes, as a tunnel may change it.
        host = request.headers.get("Host", "").lower().partition(":")[0]
        if host not in ("127.0.0.1", "localhost"):
            raise web.HTTPForbidden(
                text="layerbank explore answers only at 127.0.0.1 and localhost."
            )
        sender = request.headers.get("Sec-Fetch-Site", "none")
        if request.path != "/" and sender not in ("same-origin", "none"):
            raise web.HTTPForbidden(text="layerbank explore answers only its own page.")
        in_address = is_token(request.query.get("token", ""))
        if not (in_address or is_token(request.cookies.get(cookie, ""))):
            raise web.HTTPForbidden(
                text="Open the address that layerbank explore printed, with its token."
            )
        response = await handler(request)
        response.headers.update(_HEADERS)
        if in_address:
            response.set_cookie(
                cookie, token, max_age=_COOKIE_SECONDS, httponly=True, samesite="Lax"
            )
        return response

    return guard


def _packed(array: np.ndarray) -> dict[str, str]:
    return {"dtype": array.dtype.name, "base64": base64.b64encode(array.tobytes()).decode()}


def _application(
    shelf: Shelf, token: str, quick: ThreadPoolExecutor, slow: ThreadPoolExecutor
) -> web.Application:
    files = {
        path.name: path
        for path in Path(__file__).with_name("page").iterdir()
        if path.suffix in _TYPES
    }

    def answer(name: str, fields: Mapping[str, str]) -> web.Response:
        nonlocal shelf
        query = Query(shelf, fields)
        try:
            if "reopen" in fields:
                shelf = shelf.reopened()
                query = Query(shelf, fields)
            status = 200
            body = json.dumps(_ANSWERS[name](query), default=_packed, allow_nan=False)
        except (LayerbankError, OSError) as error:
            status = 422
            body = json.dumps(trouble(error))
        # By this header, a page sees that its earlier answers are out of date.
        return web.json_response(
            text=body, status=status, headers={"Store-Opening": query.shelf.opening}
        )

    async def file(request: web.Request) -> web.Response:
        path = files.get(request.match_info["name"] or "index.html")
        if path is None:
            raise web.HTTPNotFound
        return web.Response(
            body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8"
        )

    async def api(request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in _ANSWERS:
            raise web.HTTPNotFound
        pool = slow if name in _SLOW else quick
        return await asyncio.get_running_loop().run_in_executor(pool, answer, name, request.query)

    application = web.Application(middlewares=[_guard(token)])
    application.add_routes([web.get("/api/{name}", api), web.get("/{name:[^/]*}", file)])
    return application


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(LayerbankError):
            return _listen(_USUAL_PORT)
    try:
        return socket.create_server(("127.0.0.1", port or 0))
    except (OSError, OverflowError) as error:
        raise LayerbankError(
            f"Port {port} cannot be used: {error}. Choose another with --port."
        ) from error


@contextmanager
def serving(store: StoreLike, port: int | None) -> Iterator[str]:
    """Serve within the block, and give the address.

    The event loop has a thread of its own, since a notebook's is taken.
    """
    shelf = Shelf(store)
    token = user_token()
    with _listen(port) as listener, ThreadPoolExecutor(4) as quick, ThreadPoolExecutor(1) as slow:
        application = _application(shelf, token, quick, slow)
        runner = web.AppRunner(
            application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
            asyncio.run_coroutine_threadsafe(web.SockSite(runner, listener).start(), loop).result()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


@checks_arguments
def explore(store: StoreLike, *, port: int | None = None, browser: bool = True) -> None:
    """Print the page's address, open it in the browser, and serve it until interrupted."""
    with suppress(KeyboardInterrupt), serving(store, port) as address, launch_page(address) as page:
        print(address, flush=True)
        log.info("Press Ctrl+C to stop.")
        if browser:
            webbrowser.open(page)
        while True:
            time.sleep(1)  # on Windows, Ctrl+C does not end a wait on a lock
