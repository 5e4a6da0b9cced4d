"""Serves the pages to those who have their address, and keeps the reviewed configs up to date."""

import os
import secrets
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from flask import Flask, Response, abort, after_this_request, request
from werkzeug.serving import WSGIRequestHandler, make_server

from hard_bench.errors import HardBenchError
from hard_bench.progress import say
from hard_bench.review.app import create_app
from hard_bench.review.session import ReviewSession
from hard_bench.review.store import QueueOrder

HOST = "127.0.0.1"
# The same port each time lets a tunnel stay open, and a tab keep its drafts.
DEFAULT_PORT = 8437
_QUIET_SECONDS = 3.0
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_NO_TOKEN = "Open the address that `hard-bench review` printed. Each start gives it a new token."


class _QuietHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        pass


def listen(port: int | None) -> socket.socket:
    """Take a port on this computer. Without `port`, it is the usual one, or any that is free."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((HOST, DEFAULT_PORT))
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise HardBenchError(
            f"Cannot listen on port {port} ({cause}). Choose another with --port."
        ) from error


@contextmanager
def serving(
    session: ReviewSession,
    listener: socket.socket,
    reviewer: str | None,
    order: QueueOrder,
    open_browser: bool = False,
) -> Iterator[str]:
    """Serve the pages, and yield their address. Afterwards the configs hold every verdict."""
    port, token, ticket = listener.getsockname()[1], secrets.token_hex(24), secrets.token_hex(24)
    address = f"http://{HOST}:{port}/?token="
    with _debounced(lambda: session.store.refresh(final=False)) as refresh_soon:
        app = create_app(session, reviewer, order, refresh_soon)
        _require_token(app, token, ticket)
        server = make_server(
            HOST, port, app, threaded=True, request_handler=_QuietHandler, fd=listener.fileno()
        )
        thread = threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True)
        thread.start()
        if open_browser and _has_desktop():
            threading.Thread(target=webbrowser.open, args=(address + ticket,), daemon=True).start()
        try:
            yield address + token
        finally:
            server.shutdown()
            thread.join()
            listener.close()
    session.store.refresh()


def wait_for_stop(url: str) -> None:
    """Announce the page, and wait for Ctrl-C, `kill` or the terminal to close."""
    stopped = threading.Event()
    numbers = [getattr(signal, name) for name in _STOP_SIGNALS if hasattr(signal, name)]
    # `nohup` has asked for its signal to be ignored.
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: stopped.set()) for number in numbers}
    try:
        say(f"Review at {url} and stop with Ctrl-C. Each verdict is saved as it is given.")
        # On Windows, a wait with no timeout does not see Ctrl-C.
        while not stopped.wait(0.5):
            pass
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _require_token(app: Flask, token: str, ticket: str) -> None:
    """Refuse any request without the token, which a browser then keeps in a cookie.

    The ticket gives the cookie once. It is for a browser's command line, which others can read.
    """
    tickets = {ticket}

    @app.before_request
    def check() -> Response | None:
        # A browser sends a cookie to every port, so each port has its own.
        cookie, given = (
            f"hard-bench-{request.host.partition(':')[2]}",
            request.args.get("token", ""),
        )
        if given in tickets or secrets.compare_digest(given.encode(), token.encode()):
            tickets.discard(given)

            @after_this_request
            def remember(response: Response) -> Response:
                response.set_cookie(cookie, token, httponly=True, samesite="Strict")
                return response

        elif not secrets.compare_digest(request.cookies.get(cookie, "").encode(), token.encode()):
            if request.endpoint == "page":
                return Response(_NO_TOKEN, 403, mimetype="text/plain")
            abort(403, _NO_TOKEN)
        return None


def _has_desktop() -> bool:
    """Whether there is a desktop. Without one, `webbrowser` would start a text browser."""
    is_linux = hasattr(os, "uname") and os.uname().sysname == "Linux"
    return not is_linux or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


@contextmanager
def _debounced(work: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Yield a function that asks for `work`, which runs in the background once calls pause."""
    asked, closing = threading.Event(), threading.Event()

    def run() -> None:
        while asked.wait():
            asked.clear()
            if closing.wait(_QUIET_SECONDS):
                return
            if not asked.is_set():
                try:
                    work()
                except HardBenchError as error:
                    say(f"The verdicts are saved, but the reviewed configs lag behind. {error}")

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield asked.set
    finally:
        closing.set()
        asked.set()
        thread.join()
