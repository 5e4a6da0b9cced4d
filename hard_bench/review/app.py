"""The pages' routes. They are internal: only the pages call them."""

from collections.abc import Callable
from typing import Any

from flask import Flask, Response, abort, render_template, request, send_from_directory
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from hard_bench.catalog.task import Frozen
from hard_bench.errors import HardBenchError
from hard_bench.records.origin import short_hash
from hard_bench.review.examples import label_titles, png_of, texts_of
from hard_bench.review.history import HistoryRequest
from hard_bench.review.reviewers import PageRequest
from hard_bench.review.session import ReviewSession, RowRequest, RowsRequest, VerdictRequest
from hard_bench.review.store import QueueOrder
from hard_bench.review.validating import ExampleRequest, Validating, Validation
from hard_bench.review.writing import Attempt, Withdrawal, Writing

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


class Greeting(Frozen):
    # The id of a browser that would take the name which --reviewer gave.
    browser: str | None = None


def create_app(
    session: ReviewSession, reviewer: str | None, order: QueueOrder, on_verdict: Callable[[], None]
) -> Flask:
    """The Review, Write and Validate pages. `on_verdict` is called after each verdict."""
    store, app = session.store, _guarded_app()
    under_review = [store.config, store.rows.fingerprint, store.task.labels]
    settings = {
        "config": store.config,
        "labels": label_titles(store.task.labels),
        "columns": store.task.inputs,
        "images": store.has_images,
        "id_column": store.origins.id_column,
        "suspects": store.suspects is not None,
        "caveat": store.suspects and store.suspects.caveat,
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

    def require_row(row: int) -> int:
        return row if row < len(store.labels) else abort(404)

    @app.get("/")
    @app.get("/<any(write, validate):name>")
    def page(name: str = "page") -> str:
        return render_template(f"{name}.html.jinja", settings=settings)

    @app.get("/<name>.<any(css, js):suffix>")
    def asset(name: str, suffix: str) -> Response:
        return send_from_directory("templates", f"{name}.{suffix}", mimetype=_ASSETS[suffix])

    @app.get("/guess/<int:row>")
    def guess(row: int) -> dict[str, Any]:
        suspects = store.suspects or abort(404)
        label, probability = suspects.guess[require_row(row)], suspects.guess_probability[row]
        return {"label": int(label), "probability": float(probability)}

    @app.get("/<any(enlarged, image, thumbnail):size>/<int:row>")
    def image(size: str, row: int) -> Response:
        if not settings["images"]:
            abort(404)
        png = png_of(store.rows, require_row(row), _LONGEST_SIDES[size])
        return Response(png, mimetype="image/png")

    @app.get("/row/<int:row>")
    def row_to_edit(row: int) -> dict[str, Any]:
        if store.is_held_out(row):
            abort(404, "Only a training row can be edited. A copy of a held-out row would leak it.")
        (texts,) = texts_of(store.source, [row])
        return {"texts": list(texts.values()), "label": int(store.labels[row])}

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

    def post(path: str, body: type[Frozen], *steps: Callable[[Any], Any]) -> None:
        """Add a route that gives its request to each step, and answers what the last returns."""

        def answer() -> Any:
            asked = body.model_validate(request.json)
            return [step(asked) for step in steps][-1] or {}

        app.add_url_rule(path, path, answer, methods=["POST"])

    writing, validating = Writing(store, session.kind), Validating(store, session.kind)
    post("/names", Greeting, names)
    post("/next", RowRequest, session.view)
    post("/verdict", VerdictRequest, session.record, lambda _: on_verdict(), session.view)
    post("/history", RowsRequest, session.history)
    post("/write/view", PageRequest, writing.view)
    post("/write/prepare", PageRequest, lambda _: writing.target_model.prepare())
    post("/write/try", Attempt, writing.attempt)
    post("/write/withdraw", Withdrawal, writing.withdraw, writing.view)
    post("/validate/view", ExampleRequest, validating.view)
    post("/validate/check", Validation, validating.record, validating.view)
    post("/validate/history", HistoryRequest, validating.history)
    return app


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
