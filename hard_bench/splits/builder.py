"""The base of the builders in `dataset_scripts/`. They serve what `hard-bench build` makes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa

from hard_bench.catalog import STANDARD_SPLITS, TASKS
from hard_bench.errors import HardBenchError
from hard_bench.hub.folder import configs, read_intact
from hard_bench.records.origin import short_hash
from hard_bench.records.tables import as_table
from hard_bench.records.workspace import Workspace
from hard_bench.splits.load import ensure_built


def family_configs(family: str) -> list[datasets.BuilderConfig]:
    names = [task.name for task in TASKS.values() if task.family == family]
    kinds = (*STANDARD_SPLITS, "scores")
    return [datasets.BuilderConfig(f"{name}_{kind}") for name in names for kind in kinds]


class SplitsBuilder(datasets.ArrowBasedBuilder):
    """A subclass sets BUILDER_CONFIGS. `home` is the workspace, as in `hard_bench.load`."""

    def __init__(self, config_name: str, home: str | Path | None = None, **options: Any) -> None:
        if config_name not in self.builder_configs:
            known = ", ".join(self.builder_configs)
            raise HardBenchError(f"There is no config {config_name!r}. Choose from: {known}.")
        workspace = Workspace.for_library(home)
        record = ensure_built(workspace, config_name.rpartition("_")[0])
        files, fix = configs(record)[config_name], workspace.command("build", record.task.name)
        self._task = record.task
        self._splits = {
            split: read_intact(workspace.path_of(file), file, f"Rebuild it with: {fix}")
            for split, file in files.items()
        }
        # Without a hash of the content, the cache would go on serving an earlier build.
        content = short_hash([file.sha256 for file in files.values()])
        super().__init__(config_name=config_name, hash=content, **options)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(
            description=f"Hard-Bench's splits of {self._task.title}",
            features=self._splits["train"].features,
            license=self._task.licence,
            citation=self._task.citation,
        )

    def _split_generators(self, dl_manager: object) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(name, {"split": name}) for name in self._splits]

    def _generate_tables(self, split: str) -> Iterator[tuple[Any, pa.Table]]:
        # datasets 4.4 has no Key, and takes any value.
        key = datasets.builder.Key(0, 0) if hasattr(datasets.builder, "Key") else 0
        yield key, as_table(self._splits[split])
