"""`hard-bench questions`."""

import os
import shlex
from json import dumps
from pathlib import Path

from hard_bench.cli import options
from hard_bench.cli.options import HOME, JSON, argument, count, option, several, switch
from hard_bench.cli.output import print_json
from hard_bench.errors import HardBenchError
from hard_bench.progress import say

_PAGE = Path("questions.html")
_PAGE_TITLE = b"<title>Hard and doubtful questions</title>"


def questions(
    results: list[Path] = argument(
        "RESULTS",
        "What lm_eval --log_samples wrote, or a table of model, question and correct.",
    ),
    k: int = count("How many hard questions to choose.", default=100),
    task: list[str] | None = several("TASK", "A task or group to rate.", usual="all, as one test"),
    metric: str | None = option(
        "NAME", "A metric or a filter, such as acc_norm.", usual="each task's first"
    ),
    seed: int = options.seed("The seed of the choice.", default=0),
    export: Path | None = option("FILE", "Write the ratings to a table, such as a .csv file."),
    samples: Path | None = option("FILE", "Write the hard questions for lm_eval --samples."),
    output: Path | None = option("FILE", "Where to write the page.", usual=str(_PAGE)),
    replace: bool = switch("--replace", "Overwrite files that exist."),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Find the hard questions and the doubtful keys in many models' answers to a test."""
    import pyarrow as pa

    from hard_bench.export.formats import Target, write_table
    from hard_bench.harness.graded import read_answers
    from hard_bench.questions.findings import SUSPECTS, Findings, harness_tasks, records
    from hard_bench.records.files import write_text
    from hard_bench.records.workspace import Workspace
    from hard_bench.results.pages import page_path

    page = page_path(output or _PAGE) or _PAGE
    export, samples = (path and path.expanduser() for path in (export, samples))
    target = Target(export, replace) if export else None
    _require_free([path for path in (export, samples, page) if path], results, replace)

    read = read_answers(results, metric)
    workspace = Workspace.for_runs(home)
    found = Findings(read, workspace, task or (), k, seed)
    chosen = found.samples() if samples else {}
    if json:
        rated = {"models": found.totals.to_dict(), "questions": records(found.to_export())}
        print_json({"format_version": 1, **rated, "check": found.check and found.check.table})
    else:
        print(found.to_text())
    if target:
        table = pa.Table.from_pandas(found.to_export(), preserve_index=False)
        write_table(target, table, {}, None)
        say(f"Wrote every question's ratings to {export}")
    if samples:
        write_text(samples, dumps(chosen) + "\n")
        flags = f"--tasks {harness_tasks(read, chosen)} --samples {shlex.quote(str(samples))}"
        say(f"For a new model to answer just the hard questions, give lm_eval: {flags}")
    words = [*results, *(["--metric", metric] if metric else [])]
    words += ["--task", ",".join(task)] if task else []
    # The review counts the suspects that are decided too, and the page does not.
    words += ["--suspects", str(SUSPECTS + len(found.decided))] if found.decided else []
    write_text(page, found.to_page(workspace.command("review", *words)))
    say(f"The page of doubtful keys: {page}")


def _require_free(paths: list[Path], results: list[Path], replace: bool) -> None:
    """Only an earlier page is overwritten unasked, and the results never are."""
    taken = {os.path.realpath(path.expanduser()) for path in results}
    for path in paths:
        if path.is_dir() or os.path.realpath(path) in taken:
            raise HardBenchError(f"{path} is a folder, or is named twice. Choose another name.")
        taken.add(os.path.realpath(path))
        if os.path.lexists(path) and not replace:
            is_page = path.suffix.lower() in (".html", ".htm") and path.is_file()
            if not (is_page and _PAGE_TITLE in path.read_bytes()):
                raise HardBenchError(f"{path} exists. Choose another name, or add --replace.")
