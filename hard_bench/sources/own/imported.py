"""What an import gives, whatever it read."""

from dataclasses import dataclass, field

import pyarrow as pa

from hard_bench.catalog.task import Task
from hard_bench.records.own_source import Finding, OriginalRows
from hard_bench.sources.own.spool import Spool


@dataclass(frozen=True)
class Imported:
    """Data as a task, with its tables and what the import found, before it is stored."""

    task: Task
    # `train` and `test`.
    tables: dict[str, pa.Table]
    label_counts: list[int]
    rows_read: int
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    # None for a task of the harness, whose tables have its rows as they are.
    original: OriginalRows | None
    warnings: tuple[str, ...]
    # For images: the Arrow files that `tables` are mapped from.
    spools: dict[str, Spool] = field(default_factory=dict)
