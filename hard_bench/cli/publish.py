"""`hard-bench publish`, and the command of `dataset_scripts/`, which builds and publishes."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hard_bench.cli.options import HOME, argument, arguments, option, switch
from hard_bench.cli.output import print_table
from hard_bench.cli.splits import report_builds
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, say

if TYPE_CHECKING:
    from hard_bench.records.workspace import Workspace

_PUBLIC = switch("--public/--private", "Whether anyone can read the repository.")
_DRY_RUN = switch("--dry-run", "List the files, and upload nothing.")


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
        rows = [[path, f"{size:,}"] for path, size in result.files.items()]
        print_table(["file", "bytes"], rows, title=f"Would publish to {result.url}")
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
        built = report_builds(workspace, build_tasks(workspace, [family]), json=False)
        if publish:
            _upload(workspace, publish, built, public, dry_run)

    return command
