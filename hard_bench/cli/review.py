"""`hard-bench review`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hard_bench.cli.options import HOME, JSON, JUDGES, argument, choice, count, option, switch
from hard_bench.cli.output import print_json
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, listed, say

if TYPE_CHECKING:
    from hard_bench.review.sheets import ImportedVerdicts

_LINES_NAMED = 10


def review(
    config: str = argument(
        "CONFIG", "A config, such as sst2_loss. Or a task, to check all its likely mislabels."
    ),
    reviewer: str | None = option(
        "NAME",
        "Your name. Any other browser that opens the page is asked for its own.",
        usual="the page asks",
    ),
    as_model: bool = switch("--as-model", "Record the verdicts and written examples as a model's."),
    order: Literal["suspects", "random", "second"] = choice(
        "Which rows come first: likely mislabels, a random sample for the error rate, or rows "
        "that others judged and that need a second opinion.",
        default="suspects",
    ),
    suspects: int | None = count(
        "When you review a whole task, how many of its likeliest mislabels to check.",
        max=10**9,
        usual="as many as seem mislabelled",
    ),
    judge: list[str] | None = JUDGES,
    export: Path | None = option("FILE", "Write a .csv or .xlsx to fill in, and open no page."),
    sheet: Path | None = option("FILE", "Read a filled-in sheet, and open no page.", "--import"),
    status: bool = switch("--status", "Show where the review stands, and open no page."),
    budget: int | None = count(
        "Like --status, with advice on how to spend this many verdicts.", min=3, max=10**7
    ),
    port: int | None = count(
        "The page's port, or 0 for any free one.", min=0, max=65535, usual="8437 if free"
    ),
    browser: bool = switch("--browser/--no-browser", "Open the page in your browser.", True),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Check labels, or write examples that fool a model, on a page in your browser."""
    from hard_bench.labels.suspects import stored_suspects
    from hard_bench.records.workspace import Workspace
    from hard_bench.results.tables import as_json
    from hard_bench.review.reviewers import clean_name
    from hard_bench.review.sheets import export_sheet, import_sheet, require_export_path
    from hard_bench.review.store import ReviewStore
    from hard_bench.review.summary import ReviewSummary
    from hard_bench.review.writing import WritingSummary

    kind: Literal["model"] | None = "model" if as_model else None
    reviewer = None if reviewer is None else clean_name(reviewer)
    judges = judge or []
    if export:
        require_export_path(export)
    if sheet and not sheet.is_file():
        raise HardBenchError(f"There is no file {sheet}. Check the path.")
    if opens_page := not (status or budget or export or sheet):
        from hard_bench.review.server import listen, serving, wait_for_stop
        from hard_bench.review.session import ReviewSession
    done: dict[str, Any] = {}
    workspace = Workspace.for_command(home)
    # The port is taken first, so that a refusal does not come after minutes of work.
    with listen(port) if opens_page else nullcontext() as listener:
        store = ReviewStore.open(workspace, config, suspects)
        if not store.selection:
            store.find_suspects(judges)
        if sheet:
            imported = import_sheet(store, sheet, reviewer, kind)
            done["imported"] = imported
            say(_import_text(imported))
        if store.selection and (judges or (order == "suspects" and (export or listener))):
            store.find_suspects(judges)
        elif store.selection and listener:
            store.suspects = stored_suspects(store.workspace, store.source)
        store.refresh()
        if export:
            done["exported"] = export_sheet(store, export, order, reviewer, kind)
            say(f"Wrote {counted(done['exported'], 'line')} to {export}.")
        if listener:
            with serving(ReviewSession(store, kind), listener, reviewer, order, browser) as url:
                wait_for_stop(url)
    summary, writing = ReviewSummary.of(store, store.snapshot()), WritingSummary.of(store)
    advice = summary.advice(budget) if budget else None
    if json:
        print_json(as_json(summary) | {"advice": advice, "writing": writing} | done)
    else:
        written = "\n".join(writing.lines(workspace))
        print(*filter(None, [summary.text(workspace, advice), written]), sep="\n\n")


def _import_text(imported: "ImportedVerdicts") -> str:
    text = (
        f"Added {counted(imported.added, 'verdict')}. "
        f"Already recorded: {imported.unchanged:,}. Not filled in: {imported.empty:,}."
    )
    if lines := imported.superseded:
        named = listed(lines, _LINES_NAMED)
        text += (
            f"\nPassed over {counted(len(lines), 'line')} ({named}) whose reviewer has given "
            "another verdict since. To change those, export a new sheet."
        )
    return text
