"""Printing a command's results, which go to stdout."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence

from hard_bench.text_table import text_table


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table, wrapped to the terminal's width when stdout is one."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    print(text_table(columns, rows, width))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=_plain))


def _plain(figures: object) -> object:
    # Plain data does without the results layer, which is slow to import.
    from hard_bench.results.tables import as_json

    return as_json(figures)
