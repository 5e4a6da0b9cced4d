"""`hard-bench build`, `verify` and `list`: making, checking and showing a workspace's splits."""

from collections.abc import Iterable
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import typer

from hard_bench.cli.options import HELD_TASKS, HOME, JSON, SplitFlags, arguments, choice, several
from hard_bench.cli.output import print_json, print_table
from hard_bench.errors import HardBenchError
from hard_bench.progress import say

if TYPE_CHECKING:
    from hard_bench.catalog import TaskInfo
    from hard_bench.records.splits import TaskRecord
    from hard_bench.records.workspace import Workspace
    from hard_bench.splits.tasks import LeftOut


def build(
    *,
    tasks: list[str] | None = arguments(
        "TASK", "Task names, or `glue`. By default, every task whose data is available."
    ),
    edition: Literal["paper", "local"] | None = choice(
        "Whose scores to use: the authors' (`paper`) or your own (`local`).",
        usual="the edition in use, or `paper` at first",
    ),
    score: list[str] | None = several(
        "SCORE",
        "Also make <task>_<score>, from a stored score such as el2n.",
        usual="the extra configs that the task already has",
    ),
    splits: SplitFlags,
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Make the splits from the authors' scores, or from your own, with no training."""
    from hard_bench.records.workspace import Workspace
    from hard_bench.splits.build import build_tasks

    workspace, wanted = Workspace.for_command(home), splits.as_options(score)
    report_builds(workspace, build_tasks(workspace, tasks or [], edition, wanted), json)


def report_builds(
    workspace: "Workspace", results: Iterable["TaskRecord | LeftOut"], json: bool
) -> list[str]:
    """Prints what was built and how to load it. Returns the names of those tasks."""
    from hard_bench.catalog import STANDARD_SPLITS
    from hard_bench.hub.folder import how_to_load
    from hard_bench.splits.tasks import LeftOut

    built, left_out, faulty = [], {}, []
    for result in results:
        if isinstance(result, LeftOut):
            left_out[result.task] = result.reason
            faulty += [] if result.merely_absent else [result.task]
            say(f"Left out {result.task}: {result.reason}")
            continue
        name, order = result.task.name, result.origin.order
        say(f"Built {name}: the {result.edition} edition is active.")
        if more := [f"{name}_{by}" for by in result.train_splits if by not in STANDARD_SPLITS]:
            say(f"  Extra configs: {', '.join(more)}")
        if order == "row order assumed":
            check = workspace.command("verify", name)
            say(f"  Assumed order: by class, then file name. Test it: {check}")
        built.append(
            {
                "task": name,
                "edition": result.edition,
                "k": result.k,
                "train_rows": len(result.splits["loss"].rows),
                "test_rows": sum(test.size for test in result.tests.values()),
                "source": order,
            }
        )
    if not built:
        raise HardBenchError("No task could be built. The lines above say why.")
    say(how_to_load(workspace, f"{built[0]['task']}_loss"))
    if json:
        print_json({"built": built, "left_out": left_out})
    else:
        print_table([key.replace("_", " ") for key in built[0]], [[*row.values()] for row in built])
    if faulty:
        raise HardBenchError(f"The data of {', '.join(faulty)} is faulty. The lines above say how.")
    return [str(row["task"]) for row in built]


def verify(
    tasks: list[str] | None = HELD_TASKS, home: Path | None = HOME, json: bool = JSON
) -> None:
    """Check that the splits still match their source and scores, and exit with 1 if not."""
    from hard_bench.records.workspace import Workspace
    from hard_bench.splits.tasks import held_tasks
    from hard_bench.verify import verify as check

    workspace = Workspace.for_command(home)
    names = held_tasks(workspace, tasks or [])
    findings = [finding for name in names for finding in check(workspace, name)]
    if json:
        print_json(findings)
    else:
        print_table(["task", "link", "status", "detail"], map(astuple, findings))
    if any(finding.status != "ok" for finding in findings):
        raise typer.Exit(1)


def list_tasks(home: Path | None = HOME, json: bool = JSON) -> None:
    """Show the tasks, and what the workspace holds."""
    from hard_bench.catalog import TASKS
    from hard_bench.records.workspace import Workspace

    workspace = Workspace.for_command(home)
    own = [record.task for record in workspace.records() if record.task.name not in TASKS]
    entries = [_describe(task, workspace) for task in [*TASKS.values(), *own]]
    if json:
        print_json(entries)
        return
    print_table(
        ["task", "input", "labels", "train", "test", "k", "metric", "in the workspace"],
        [
            [
                entry["task"],
                entry["modality"],
                len(entry["labels"]) or "-",
                f"{entry['train_rows']:,}",
                " + ".join(f"{rows:,}" for rows in entry["test_rows"].values()),
                entry["k"],
                entry["metric"].partition("_")[0],
                _holding(entry["workspace"]),
            ]
            for entry in entries
        ],
    )
    print(f"\nWorkspace: {workspace.root}{'' if workspace.exists() else ' (not made yet)'}")
    print("Each task's configs: <task>_loss, <task>_gradnorm, <task>_random and <task>_scores.")


def _describe(task: "TaskInfo", workspace: "Workspace") -> dict[str, Any]:
    held = None
    if record := workspace.record(task.name):
        held = {
            "edition": record.edition,
            "predictor": record.origin.predictor,
            "k": record.k,
            "stored_editions": [
                name
                for name in ("paper", "local")
                if workspace.scores_path(task.name, name).exists()
            ],
            "fingerprints": {name: each.fingerprint for name, each in record.train_splits.items()},
            "rounds": record.rounds
            and {"version": record.rounds.version, "last": len(record.rounds.splits) - 1},
        }
    facts = {"modality", "source", "inputs", "labels", "k", "metric", "licence", "citation"}
    return {
        "task": task.name,
        **task.model_dump(include=facts),
        "train_rows": task.train.rows,
        "test_rows": {name: split.rows for name, split in task.tests.items()},
        "workspace": held,
    }


def _holding(held: dict[str, Any] | None) -> str:
    if held is None:
        return "-"
    others = [name for name in held["stored_editions"] if name != held["edition"]]
    text = ", ".join([held["edition"], f"k={held['k']}", *(f"{name} kept" for name in others)])
    if rounds := held["rounds"]:
        text += f"; round0 to round{rounds['last']} (version {rounds['version']})"
    return text
