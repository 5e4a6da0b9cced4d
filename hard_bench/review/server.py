"""Serves the pages to those who have their address, and keeps the reviewed configs up to date.

The routes are internal: only the pages call them.
"""

import os
import platform
import secrets
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from flask import (
    Flask,
    Response,
    abort,
    after_this_request,
    render_template,
    request,
    send_from_directory,
)
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from hard_bench.catalog.task import Frozen
from hard_bench.errors import HardBenchError
from hard_bench.progress import say
from hard_bench.records.origin import short_hash
from hard_bench.records.verdicts import ReviewerKind
from hard_bench.review.pages import HistoryRequest, PageRequest
from hard_bench.review.session import ReviewSession, RowRequest, VerdictRequest
from hard_bench.review.store import QueueOrder, ReviewStore, Store, label_titles, stamp_of
from hard_bench.review.validating import ExampleRequest, Validating, Validation
from hard_bench.review.writing import Attempt, Withdrawal, Writing
from hard_bench.sources.fingerprint import fingerprint

HOST = "127.0.0.1"
# The same port each time lets a tunnel stay open, and a tab keep its drafts.
DEFAULT_PORT = 8437
_QUIET_SECONDS = 2.0
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_NO_TOKEN = "Open the address that `hard-bench review` printed. Each start gives it a new token."
# Windows takes these from its registry, where they are often wrong.
_ASSETS = {"css": "text/css", "js": "text/javascript"}
_LONGEST_SIDES = {"enlarged": 4096, "image": 1024, "thumbnail": 128}
# A new row takes no verdict for this long, since nobody can have read it yet.
_GLANCE_MS = 250
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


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
    store, app, stopping = session.store, create_app(session, reviewer, order), threading.Event()
    _require_token(app, token, ticket)
    server = make_server(
        HOST, port, app, threaded=True, request_handler=_QuietHandler, fd=listener.fileno()
    )
    answering = _in_background(server.serve_forever, 0.1)
    refreshing = _in_background(_keep_up, store, stamp_of(store.verdicts_log.path), stopping)
    if open_browser and _has_desktop():
        _in_background(webbrowser.open, address + ticket)
    try:
        yield address + token
    finally:
        server.shutdown()
        stopping.set()
        answering.join()
        refreshing.join()
        listener.close()
    store.refresh()
    # If Python exited while a request still loads the model, PyTorch would print a traceback.
    if isinstance(store, ReviewStore):
        with store.model_lock:
            pass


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


class Greeting(Frozen):
    # The id of a browser that would take the name which --reviewer gave.
    browser: str | None = None


def create_app(session: ReviewSession, reviewer: str | None, order: QueueOrder) -> Flask:
    """The Review page, and for a task with labels the Write and Validate pages too."""
    store, app = session.store, _guarded_app()
    under_review = [store.config, fingerprint(store.keys), store.label_names]
    settings = {
        "config": store.config,
        "subject": store.subject,
        "labels": label_titles(store.label_names),
        "columns": store.inputs,
        "images": store.png is not None,
        "id_column": store.origins.id_column,
        "suspects": store.suspicion is not None,
        "reviewer": reviewer,
        "order": order,
        "glance_ms": _GLANCE_MS,
        "mark": short_hash([str(store.workspace.root), *under_review, session.kind]),
    }

    @app.before_request
    def refuse_an_earlier_page() -> None:
        # It would show rows with another task's label names, or save into another workspace.
        if request.args.get("mark", settings["mark"]) != settings["mark"]:
            raise HardBenchError("Another review runs at this address now. Reload the page.")

    @app.get("/")
    def page(name: str = "page") -> str:
        return render_template(f"{name}.html.jinja", settings=settings)

    @app.get("/<name>.<any(css, js):suffix>")
    def asset(name: str, suffix: str) -> Response:
        return send_from_directory("templates", f"{name}.{suffix}", mimetype=_ASSETS[suffix])

    first_browser: dict[str, str] = {}

    def names(asked: Greeting) -> dict[str, Any]:
        """The names to offer. Only the first browser is taken for the one that --reviewer named."""
        is_first = asked.browser and first_browser.setdefault("id", asked.browser) == asked.browser
        known = store.known_reviewers()
        if reviewer:
            known.resolve(reviewer, session.kind)
        return {
            "own": reviewer if is_first else None,
            "known": known.names(session.kind or "person"),
        }

    _post(app, "/names", Greeting, names)
    _post(app, "/next", RowRequest, session.view)
    _post(app, "/verdict", VerdictRequest, session.record, session.view)
    _post(app, "/history", HistoryRequest, session.history)
    if isinstance(store, ReviewStore) and store.subject == "labels":
        settings["caveat"] = store.suspects and store.suspects.caveat
        app.add_url_rule("/<any(write, validate):name>", "page", page)
        _add_label_routes(app, store, session.kind)
    return app


def _add_label_routes(app: Flask, store: ReviewStore, kind: ReviewerKind | None) -> None:
    def require_row(row: int) -> int:
        return row if row < len(store.labels) else abort(404)

    @app.get("/guess/<int:row>")
    def guess(row: int) -> dict[str, Any]:
        suspects = store.suspects or abort(404)
        label, probability = suspects.guess[require_row(row)], suspects.guess_probability[row]
        return {"label": int(label), "probability": float(probability)}

    @app.get("/<any(enlarged, image, thumbnail):size>/<int:row>")
    def image(size: str, row: int) -> Response:
        png = store.png or abort(404)
        return Response(png(require_row(row), _LONGEST_SIDES[size]), mimetype="image/png")

    @app.get("/row/<int:row>")
    def row_to_edit(row: int) -> dict[str, Any]:
        if store.is_held_out(row):
            abort(404, "Only a training row can be edited. A copy of a held-out row would leak it.")
        return {"texts": list(store.texts([row])[0].values()), "label": int(store.labels[row])}

    writing, validating = Writing(store, kind), Validating(store, kind)
    _post(app, "/write/view", PageRequest, writing.view)
    _post(app, "/write/prepare", PageRequest, lambda _: writing.target_model.prepare())
    _post(app, "/write/try", Attempt, writing.attempt)
    _post(app, "/write/withdraw", Withdrawal, writing.withdraw, writing.view)
    _post(app, "/validate/view", ExampleRequest, validating.view)
    _post(app, "/validate/check", Validation, validating.record, validating.view)
    _post(app, "/validate/history", HistoryRequest, validating.history)


def _post(app: Flask, path: str, body: type[Frozen], *steps: Callable[[Any], Any]) -> None:
    """Add a route that gives its request to each step, and answers what the last returns."""

    def answer() -> Any:
        asked = body.model_validate(request.json)
        for step in steps:
            result = step(asked)
        return result or {}

    app.add_url_rule(path, path, answer, methods=["POST"])


def _guarded_app() -> Flask:
    """An app that answers only its own pages, on this computer."""
    app = Flask(__name__, static_folder=None)
    # Any port will do, so that an SSH tunnel works. Another name could be a site that points here.
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=1 << 16)
    app.jinja_env.autoescape = True

    @app.before_request
    def refuse_other_sites() -> None:
        own = f"http://{request.host}"
        # A link may open a page. Nothing else may come from elsewhere, not even an image tag.
        is_page = request.endpoint == "page"
        site = "none" if is_page else request.headers.get("Sec-Fetch-Site", "none")
        if request.headers.get("Origin", own) != own or site not in ("same-origin", "none"):
            abort(403, "Only the review page itself may ask for this.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    app.register_error_handler(HTTPException, lambda e: ({"error": e.description}, e.code))
    app.register_error_handler(413, lambda _: ({"error": "That is too long. Shorten it."}, 413))
    app.register_error_handler(HardBenchError, lambda error: ({"error": str(error)}, 409))
    app.register_error_handler(ValidationError, lambda _: ({"error": "Reload the page."}, 400))
    return app


def _require_token(app: Flask, token: str, ticket: str) -> None:
    """Refuse any request without the token, which a browser then keeps in a cookie.

    The ticket gives the cookie once. It is for a browser's command line, which others can read.
    """
    tickets = {ticket}

    @app.before_request
    def check() -> Response | None:
        # A browser sends a cookie to every port, so each port has its own.
        cookie = f"hard-bench-{request.host.partition(':')[2]}"
        given = request.args.get("token", "")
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
    names = "DISPLAY", "WAYLAND_DISPLAY", "BROWSER"
    return platform.system() != "Linux" or any(map(os.environ.get, names))


def _in_background(work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def _keep_up(store: Store, refreshed: object, stopping: threading.Event) -> None:
    """Refresh the reviewed configs whenever the log of verdicts has changed, and then rested.

    `refreshed` is the stamp of the log that they follow now.
    """
    latest = refreshed
    while not stopping.wait(_QUIET_SECONDS):
        before, latest = latest, stamp_of(store.verdicts_log.path)
        if latest == before and latest != refreshed:
            refreshed = latest
            try:
                store.refresh(final=False)
            except HardBenchError as error:
                say(f"The verdicts are saved, but the reviewed configs lag behind. {error}")
