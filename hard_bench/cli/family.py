"""The command that a file in `dataset_scripts/` is: `build` and `publish`, for one family."""

from collections.abc import Callable
from typing import Annotated

import typer

from hard_bench.cli import options
from hard_bench.cli.build import report_builds
from hard_bench.cli.publish import DryRun, Public, report_upload
from hard_bench.errors import HardBenchError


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
