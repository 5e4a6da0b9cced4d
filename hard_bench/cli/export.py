"""`hard-bench export`."""

from pathlib import Path

from hard_bench.cli.options import HOME, JSON, argument, option, switch
from hard_bench.cli.output import print_json, print_table
from hard_bench.progress import counted, say

_OUTCOMES = {
    "corrected": "Corrected",
    "wrong": "Dropped: wrong, with no right label",
    "ambiguous": "Dropped: ambiguous",
    "left_out": "Dropped: no usable input or label",
    "test_copies": "Dropped: also in the test set",
    "confirmed": "Kept: confirmed",
    "tied": "Kept: the reviewers are tied",
    "unreviewed": "Kept: not reviewed",
}


def export(
    task: str = argument(
        "TASK",
        "A task, such as sst2, for all its rows with their scores. Or a config, such as sst2_loss, "
        "for its training rows as they came.",
    ),
    file: Path = argument("FILE", "A .csv, .tsv, .json, .jsonl, .parquet or .xlsx file."),
    clean: bool = switch(
        "--clean",
        "Write the data to train on: corrections applied, rejected rows dropped, and no columns "
        "added.",
    ),
    split: str | None = option("NAME", "Write only `train`, or one test set.", usual="all rows"),
    suspects: bool = switch(
        "--suspects/--no-suspects",
        "Add a model's guess at each label, and how much it doubts yours.",
        default=True,
    ),
    replace: bool = switch("--replace", "Overwrite FILE."),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Write a split's rows to a file, or a whole dataset with scores or with labels corrected."""
    from hard_bench.export.run import ExportOptions, export_task
    from hard_bench.records.workspace import Workspace

    wanted = ExportOptions(clean, split, suspects, replace)
    done = export_task(Workspace.for_command(home), task, file.expanduser(), wanted)
    say(f"Wrote {counted(done.rows, 'row')} to {done.file}.")
    if json:
        print_json(done)
    elif counts := done.cleaning:
        lines = [[title, f"{getattr(counts, key):,}"] for key, title in _OUTCOMES.items()]
        print_table(["outcome", "rows"], lines)
        if counts.decided_by_models:
            rows = counted(counts.decided_by_models, "row")
            print(f"Models alone, with no person's verdict, corrected or dropped {rows}.")
        if counts.respelled:
            print(f"The label of {counted(counts.respelled, 'row')} now has its usual spelling.")
