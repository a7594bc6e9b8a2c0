"""The server's three routes.

    GET  /        the page, which holds no data and so needs no token
    POST /poll    {"cursor": ..., "sweeps": {name: [ids to detail]}} gives what has changed
    POST /steer   {"sweep": name, "action": ..., "argument": ...} gives the sweep's answer

The server remembers what it last sent to each page, under a cursor that the page sends back. A page
with an unknown cursor is sent everything, so a lost reply does no harm.
"""

import asyncio
import concurrent.futures
import json
import secrets
import socket
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from ..model import layout
from ..model.errors import SweepError
from ..store import control_files
from ..views.report.page import render_live
from ..views.table import strict_json
from .access import Access
from .changes import change
from .gpu_use import GpuUse
from .sweeps import MOST_OPEN, Sweeps

T = TypeVar("T")

_MOST_CURSORS = 32
_MOST_DETAILED = 10
_COMPRESS_ABOVE_BYTES = 2_000
_HEADERS = {
    # The page has the rest of its policy. This part works only as a header.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Server:
    """Answers the pages that show `sweeps`."""

    def __init__(self, sweeps: Sweeps, access: Access, can_steer: bool) -> None:
        self._sweeps, self._access, self._can_steer = sweeps, access, can_steer
        self._gpus = GpuUse()
        self._sent: dict[str, dict[str, Any]] = {}
        self._pages = {one: render_live(one, can_steer) for one in (True, False)}

    def run(self, listener: socket.socket) -> None:
        """Serve until Ctrl-C or SIGTERM."""
        app = web.Application(middlewares=[self._guard], client_max_size=control_files.MOST_BYTES)
        app.router.add_get("/", self._page)
        app.router.add_post("/poll", self._poll)
        app.router.add_post("/steer", self._steer)
        # An access log would hold the token, which is in the first URL.
        web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=0.5)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._access.is_from_our_page(request.headers):
            raise web.HTTPForbidden(text="Open this server as localhost, or by its address.")
        if request.path != "/" and not self._access.has_token(request.headers):
            raise web.HTTPUnauthorized(text="Open the URL that serve printed, with its token.")
        try:
            response = await handler(request)
        except (SweepError, OSError) as error:
            raise web.HTTPConflict(text=str(error).encode(errors="replace").decode()) from None
        response.headers.update(_HEADERS)
        return response

    async def _page(self, request: web.Request) -> web.Response:
        is_one_sweep = (self._sweeps.root / layout.JOURNAL).exists()
        return web.Response(text=self._pages[is_one_sweep], content_type="text/html")

    async def _poll(self, request: web.Request) -> web.Response:
        match await _body(request):
            case {"cursor": str(cursor), "sweeps": dict(wanted)} if _is_bounded(wanted):
                old = self._sent.pop(cursor, None)
            case _:
                raise web.HTTPBadRequest(text=f"Send a cursor and at most {MOST_OPEN} sweeps.")
        new, cursor = {"gpus": self._gpus.latest()}, secrets.token_hex(8)

        def reply() -> str:
            new.update(self._read(wanted, old or {}))
            found = {"cursor": cursor, "change": change(old, new)}
            return json.dumps(strict_json(found), separators=(",", ":"))

        text = await _on_a_thread(reply)
        self._sent[cursor] = new
        if len(self._sent) > _MOST_CURSORS:
            del self._sent[next(iter(self._sent))]
        response = web.json_response(text=text)
        if len(text) > _COMPRESS_ABOVE_BYTES:
            response.enable_compression()
        return response

    def _read(self, wanted: dict[str, list[int]], old: dict[str, Any]) -> dict[str, Any]:
        """Return the sweeps' data, or their list if none is wanted."""
        if not wanted:
            return {"listing": self._sweeps.listing(), "root": str(self._sweeps.root)}
        sweeps, problems = {}, []
        for name, detailed in wanted.items():
            try:
                sweeps[name] = self._sweeps.data(name, detailed)
            except (SweepError, OSError) as error:
                # The page keeps what it has, and the other sweeps go on.
                sweeps[name] = old.get("sweeps", {}).get(name)
                problems.append(str(error))
        return {"sweeps": sweeps, "problems": problems}

    async def _steer(self, request: web.Request) -> web.Response:
        if not self._can_steer:
            raise web.HTTPForbidden(text="This server was started with --read-only.")
        match await _body(request):
            case {"sweep": str(name), "action": str(action), "argument": argument}:
                text = await _on_a_thread(lambda: self._sweeps.steer(name, action, argument))
                return web.json_response({"text": text})
        raise web.HTTPBadRequest(text="Send a sweep, an action and its argument.")


def _is_bounded(wanted: dict[str, object]) -> bool:
    return len(wanted) <= MOST_OPEN and all(
        isinstance(ids, list) and len(ids) <= _MOST_DETAILED and all(type(i) is int for i in ids)
        for ids in wanted.values()
    )


async def _body(request: web.Request) -> object:
    try:
        return json.loads(await request.read())
    except (ValueError, RecursionError):
        raise web.HTTPBadRequest(text="The request is not JSON.") from None


async def _on_a_thread(call: Callable[[], T]) -> T:
    """Run a blocking call. An executor's thread would make Ctrl-C wait until that returned."""
    future = concurrent.futures.Future[T]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
