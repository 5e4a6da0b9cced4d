"""`hard-bench export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hard_bench.cli import options
from hard_bench.cli.output import print_json, print_table, say
from hard_bench.progress import counted

_OUTCOMES = {
    "corrected": "Corrected",
    "wrong": "Dropped: wrong, with no right label",
    "ambiguous": "Dropped: ambiguous",
    "left_out": "Dropped: left out at import",
    "confirmed": "Kept: confirmed",
    "tied": "Kept: the reviewers are tied",
    "unreviewed": "Kept: not reviewed",
}


def export(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A task, such as sst2.")],
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A .csv, .tsv, .jsonl, .parquet or .xlsx file."),
    ],
    clean: Annotated[
        bool,
        typer.Option(
            "--clean",
            help="Write the data to train on: corrections applied, rejected rows dropped, and no "
            "columns added.",
        ),
    ] = False,
    split: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Write only `train`, or one test set.", show_default="all rows"
        ),
    ] = None,
    suspects: Annotated[
        bool, typer.Option(help="Add a model's guess at each label, and how much it doubts yours.")
    ] = True,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite FILE.")] = False,
    home: options.Home = None,
    json: options.Json = False,
) -> None:
    """Write a dataset to a file, with each row's scores and verdicts, or with labels corrected."""
    from hard_bench.export.run import ExportOptions, export_task
    from hard_bench.records.workspace import Workspace

    wanted = ExportOptions(clean, split, suspects, replace)
    done = export_task(Workspace.for_command(home), task, file.expanduser(), wanted)
    say(f"Wrote {counted(done.rows, 'row')} to {done.file}.")
    if json:
        print_json(asdict(done))
    elif counts := done.cleaning:
        lines = [[title, f"{getattr(counts, key):,}"] for key, title in _OUTCOMES.items()]
        print_table(["outcome", "rows"], lines)
        if counts.decided_by_models:
            rows = counted(counts.decided_by_models, "row")
            print(f"Models alone, with no person's verdict, corrected or dropped {rows}.")
        if counts.respelled:
            print(f"The label of {counted(counts.respelled, 'row')} now has its usual spelling.")
