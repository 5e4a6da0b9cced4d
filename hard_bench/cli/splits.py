"""`hard-bench build`, `verify`, `list` and `publish`, and the command of `dataset_scripts/`."""

from collections.abc import Callable, Iterable
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import typer

from hard_bench.cli import options
from hard_bench.cli.options import HOME, JSON, argument, arguments, choice, option, several, switch
from hard_bench.cli.output import print_json, print_table
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, say

if TYPE_CHECKING:
    from hard_bench.catalog import TaskInfo
    from hard_bench.records.splits import TaskRecord
    from hard_bench.records.workspace import Workspace
    from hard_bench.splits.tasks import LeftOut

_PUBLIC = switch("--public/--private", "Whether anyone can read the repository.")
_DRY_RUN = switch("--dry-run", "List the files, and upload nothing.")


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
    splits: options.SplitFlags,
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Make the splits from the authors' scores, or from your own, with no training."""
    from hard_bench.records.workspace import Workspace
    from hard_bench.splits.build import build_tasks

    workspace, wanted = Workspace.for_command(home), splits.as_options(score)
    _report_builds(workspace, build_tasks(workspace, tasks or [], edition, wanted), json)


def _report_builds(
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
            if not result.merely_absent:
                faulty.append(result.task)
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
    tasks: list[str] | None = options.HELD_TASKS, home: Path | None = HOME, json: bool = JSON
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
                " + ".join(f"{rows:,}" for rows in entry["test_rows"].values()) or "-",
                entry["k"],
                entry["metric"].partition("_")[0],
                _holding(entry["workspace"]),
            ]
            for entry in entries
        ],
    )
    print(f"\nWorkspace: {workspace.root}{'' if workspace.exists() else ' (not made yet)'}")
    print("The usual configs: <task>_loss, <task>_gradnorm, <task>_random and <task>_scores.")


def _describe(task: "TaskInfo", workspace: "Workspace") -> dict[str, Any]:
    held = None
    if record := workspace.record(task.name):
        held = {
            "edition": record.edition,
            "predictor": record.origin.predictor,
            "k": record.k,
            "limit": record.origin.settings.get("limit"),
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
    if held["limit"]:
        text += f"; a trial with --limit {held['limit']}"
    if rounds := held["rounds"]:
        text += f"; round0 to round{rounds['last']} (version {rounds['version']})"
    return text


def publish(
    repo: str = argument("OWNER/NAME", "A new Hub dataset, or one that this command published."),
    tasks: list[str] | None = arguments(
        "TASK", "Task names, or `glue`. By default, the workspace's built-in tasks only."
    ),
    public: bool = _PUBLIC,
    dry_run: bool = _DRY_RUN,
    home: Path | None = HOME,
) -> None:
    """Put tasks on the Hugging Face Hub, in a repository that is private unless --public."""
    from hard_bench.catalog import TASKS
    from hard_bench.records.workspace import Workspace
    from hard_bench.splits.load import ensure_current
    from hard_bench.splits.store import lags_behind_verdicts
    from hard_bench.splits.tasks import held_tasks

    workspace = Workspace.for_command(home)
    names = held_tasks(workspace, tasks or [])
    if not tasks and (own := [name for name in names if name not in TASKS]):
        note = f"Your own data is sent only if you name it after {repo}: {' '.join(own)}"
        if not (names := [name for name in names if name in TASKS]):
            raise HardBenchError(f"There is nothing else to publish. {note}")
        say(note)
    for name in names:
        if (record := workspace.record(name)) and lags_behind_verdicts(workspace, record):
            ensure_current(workspace, name)
    _upload(workspace, repo, names, public, dry_run)


def _upload(
    workspace: "Workspace", repo: str, tasks: list[str], public: bool, dry_run: bool
) -> None:
    from hard_bench.hub.publish import publish

    result = publish(workspace, repo, tasks, public=public, dry_run=dry_run)
    if dry_run:
        print(f"Would publish to {result.url}")
        print_table(["file", "bytes"], [[path, f"{size:,}"] for path, size in result.files.items()])
    elif result.uploaded or result.deleted:
        uploaded, removed = counted(len(result.uploaded), "file"), len(result.deleted)
        print(f"Published {result.url}: {uploaded} uploaded, {removed} outdated removed.")
    else:
        print(f"{result.url} is up to date.")


def family_command(family: str) -> Callable[..., None]:
    def command(
        publish: str | None = option("OWNER/NAME", "Also publish them to the Hub."),
        public: bool = _PUBLIC,
        dry_run: bool = _DRY_RUN,
        home: Path | None = HOME,
    ) -> None:
        """Build this family's tasks."""
        from hard_bench.hub.publish import require_repo_id
        from hard_bench.records.workspace import Workspace
        from hard_bench.splits.build import build_tasks

        if publish:
            require_repo_id(publish)
        elif public or dry_run:
            raise HardBenchError("--public and --dry-run go with --publish OWNER/NAME.")
        workspace = Workspace.for_command(home)
        built = _report_builds(workspace, build_tasks(workspace, [family]), json=False)
        if publish:
            _upload(workspace, publish, built, public, dry_run)

    return command
