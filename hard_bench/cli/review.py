"""`hard-bench review`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hard_bench.cli import options
from hard_bench.cli.options import HOME, JSON, JUDGES, argument, choice, count, option, switch
from hard_bench.cli.output import print_json
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, listed, say

if TYPE_CHECKING:
    from hard_bench.review.sheets import ImportedVerdicts
    from hard_bench.review.store import Store

_LINES_NAMED = 10


def review(
    names: list[str] = argument(
        "CONFIG|RESULTS...",
        "A config, such as sst2_loss. Or a task, to check all its suspects. Or what lm_eval "
        "--log_samples wrote, to check doubtful answer keys.",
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
        "When you review a whole task or results, how many of the likeliest faults to check.",
        max=10**9,
        usual="as many as seem faulty, or 50 keys",
    ),
    judge: list[str] | None = JUDGES,
    metric: str | None = option("NAME", "Of results, such as acc_norm.", usual="each task's first"),
    task: list[str] | None = options.several("TASK", "Of results, a task or group.", usual="all"),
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
    """Check labels, chats or answer keys, or write examples that fool a model, in your browser."""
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
    # The port is taken first, so that a refusal does not come after minutes of work.
    with listen(port) if opens_page else nullcontext() as listener:
        store = _open(names, home, suspects, judges, metric, task or [])
        if sheet:
            imported = import_sheet(store, sheet, reviewer, kind)
            done["imported"] = imported
            say(_import_text(imported))
        if isinstance(store, ReviewStore) and store.selection and (judges or export or listener):
            store.find_suspects(judges, only_stored=not judges and order != "suspects")
        store.refresh()
        if export:
            done["exported"] = export_sheet(store, export, order, reviewer, kind)
            say(f"Wrote {counted(done['exported'], 'line')} to {export}.")
        if listener:
            with serving(ReviewSession(store, kind), listener, reviewer, order, browser) as url:
                wait_for_stop(url)
    summary = ReviewSummary.of(store, store.snapshot())
    writing = WritingSummary.of(store) if isinstance(store, ReviewStore) else None
    advice = summary.advice(budget) if budget else None
    if json:
        print_json(as_json(summary) | {"advice": advice, "writing": writing} | done)
    else:
        written = writing and "\n".join(writing.lines(store.workspace))
        print(*filter(None, [summary.text(store, advice), written]), sep="\n\n")


def _open(
    names: list[str],
    home: Path | None,
    most: int | None,
    judges: list[str],
    metric: str | None,
    tasks: list[str],
) -> "Store":
    from hard_bench.records.workspace import Workspace
    from hard_bench.review.store import ReviewStore, is_config

    workspace = Workspace.for_command(home)
    if len(names) > 1 or not is_config(workspace, names[0]):
        from hard_bench.review.keys import KeyStore

        if judges:
            raise HardBenchError("--judge is for a task's labels. Leave it out for results.")
        return KeyStore(Workspace.for_runs(home), list(map(Path, names)), metric, most, tasks)
    if metric or tasks:
        raise HardBenchError(f"Leave out --metric and --task, as {names[0]} is no folder of logs.")
    store = ReviewStore.open(workspace, names[0], most)
    if not store.selection:
        store.find_suspects(judges)
    return store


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
