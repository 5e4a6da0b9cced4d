"""`hard-bench publish`, and the command of `dataset_scripts/`, which builds and publishes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from hard_bench.cli import options
from hard_bench.cli.output import print_table
from hard_bench.cli.splits import report_builds
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, say

if TYPE_CHECKING:
    from hard_bench.hub.publish import Published

Public = Annotated[
    bool, typer.Option("--public/--private", help="Whether anyone can read the repository.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the files, and upload nothing.")]


def publish(
    repo: Annotated[
        str,
        typer.Argument(
            metavar="OWNER/NAME", help="A new Hub dataset, or one that this command published."
        ),
    ],
    tasks: Annotated[
        list[str] | None,
        options.list_argument(
            "TASK", "Task names, or `glue`. By default, the workspace's built-in tasks only."
        ),
    ] = None,
    public: Public = False,
    dry_run: DryRun = False,
    home: options.Home = None,
) -> None:
    """Put tasks on the Hugging Face Hub, in a repository that is private unless --public."""
    from hard_bench.catalog import TASKS
    from hard_bench.hub.publish import publish as run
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
    report_upload(run(workspace, repo, names, public=public, dry_run=dry_run), dry_run)


def report_upload(result: "Published", dry_run: bool) -> None:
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
        publish: Annotated[
            str | None, typer.Option(metavar="OWNER/NAME", help="Also publish them to the Hub.")
        ] = None,
        public: Public = False,
        dry_run: DryRun = False,
        home: options.Home = None,
    ) -> None:
        """Build this family's tasks."""
        from hard_bench.hub.publish import publish as upload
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
            report_upload(
                upload(workspace, publish, built, public=public, dry_run=dry_run), dry_run
            )

    return command
