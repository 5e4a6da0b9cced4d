"""The pages' routes. They are internal: only the pages call them."""

from collections.abc import Callable
from typing import Any

from flask import Flask, Response, abort, render_template, request, send_from_directory

from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of
from hard_bench.records.origin import short_hash
from hard_bench.review.examples import label_titles, png_of, texts_of
from hard_bench.review.guards import guarded_app
from hard_bench.review.history import HistoryRequest
from hard_bench.review.reviewers import PageRequest
from hard_bench.review.session import ReviewSession, RowRequest, RowsRequest, VerdictRequest
from hard_bench.review.store import QueueOrder
from hard_bench.review.validating import ExampleRequest, Validating, Validation
from hard_bench.review.writing import Attempt, Withdrawal, Writing

# Windows takes these from its registry, where they are often wrong.
_ASSETS = {"css": "text/css", "js": "text/javascript"}
_LONGEST_SIDES = {"image": 1024, "thumbnail": 128}


def create_app(
    session: ReviewSession, reviewer: str | None, order: QueueOrder, on_verdict: Callable[[], None]
) -> Flask:
    """The Review, Write and Validate pages. `on_verdict` is called after each verdict."""
    store, app = session.store, guarded_app()
    under_review = [store.config, store.rows.fingerprint, store.task.labels]
    settings = {
        "config": store.config,
        "labels": label_titles(store.task.labels),
        "columns": store.task.inputs,
        "images": bool(kind_of(store.task).image_columns(store.task)),
        "id_column": store.origins.id_column,
        "suspects": store.suspects is not None,
        "caveat": store.suspects and store.suspects.caveat,
        "reviewer": reviewer,
        "order": order,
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

    @app.post("/next")
    def next_row() -> dict[str, Any]:
        return session.view(RowRequest.model_validate(request.json))

    @app.post("/verdict")
    def verdict() -> dict[str, Any]:
        answer = VerdictRequest.model_validate(request.json)
        session.record(answer)
        on_verdict()
        if answer.verdict == "undone":
            answer = answer.model_copy(update={"show": answer.row})
        return session.view(answer)

    @app.post("/history")
    def rows() -> dict[str, Any]:
        return session.history(RowsRequest.model_validate(request.json))

    @app.get("/guess/<int:row>")
    def guess(row: int) -> dict[str, Any]:
        suspects = store.suspects or abort(404)
        label, probability = suspects.guess[require_row(row)], suspects.guess_probability[row]
        return {"label": int(label), "probability": float(probability)}

    @app.get("/<any(image, thumbnail):size>/<int:row>")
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

    _add_writing(app, Writing(store, session.kind), Validating(store, session.kind))
    return app


def _add_writing(app: Flask, writing: Writing, validating: Validating) -> None:
    @app.post("/write/view")
    def own_tries() -> dict[str, Any]:
        return writing.view(PageRequest.model_validate(request.json))

    @app.post("/write/prepare")
    def prepare() -> dict[str, Any]:
        writing.target_model.prepare()
        return {}

    @app.post("/write/try")
    def try_text() -> dict[str, Any]:
        attempt = Attempt.model_validate(request.json)
        tried = writing.attempt(attempt)
        # As pairs, because a browser would put labels that look like numbers in its own order.
        ranked = sorted(tried.probabilities.items(), key=lambda pair: -pair[1])
        answer = {"id": tried.id, "label": tried.label, "fooled": tried.fooled, "ranked": ranked}
        return writing.view(attempt) | {"answer": answer}

    @app.post("/write/withdraw")
    def withdraw() -> dict[str, Any]:
        withdrawal = Withdrawal.model_validate(request.json)
        writing.withdraw(withdrawal)
        return writing.view(withdrawal)

    @app.post("/validate/view")
    def next_example() -> dict[str, Any]:
        return validating.view(ExampleRequest.model_validate(request.json))

    @app.post("/validate/check")
    def check() -> dict[str, Any]:
        given = Validation.model_validate(request.json)
        validating.record(given)
        if given.verdict == "undone":
            given = given.model_copy(update={"show": given.example})
        return validating.view(given)

    @app.post("/validate/history")
    def examples() -> dict[str, Any]:
        return validating.history(HistoryRequest.model_validate(request.json))
