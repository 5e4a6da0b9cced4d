"""From the SOURCE arguments of `regenerate` to tasks, importing a user's data on the way."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hard_bench.catalog import STANDARD_SPLITS, TABLES, TASKS, Task
from hard_bench.catalog.task import HarnessTask
from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.kinds import kind_of
from hard_bench.progress import listed, say
from hard_bench.records.own_source import SOURCE_RECORD
from hard_bench.records.tables import as_table, parts_of
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.selection import FILTERS
from hard_bench.sources.harness_tasks import PREFIX, find_group, import_harness_task
from hard_bench.sources.own import store
from hard_bench.sources.own.findings import report_lines
from hard_bench.sources.own.importing import import_data
from hard_bench.sources.own.options import OwnOptions
from hard_bench.sources.own.origins import (
    DataSource,
    is_hub_id,
    listed_files,
    local_path,
    short_name,
)
from hard_bench.sources.own.shards import differ_by_number, group_shards
from hard_bench.sources.own.store import Imported
from hard_bench.splits.tasks import find_task, find_tasks, is_built_in, refuse_a_config

_LONGEST_NAME = 60


def tasks_to_regenerate(
    workspace: Workspace, sources: Sequence[str], options: OwnOptions | None = None
) -> tuple[list[Task], list[str]]:
    """The tasks, and `sources` with each path and Hub id replaced by its task's name.

    Every process of a launch may call this at once: all of them store the same files.
    """
    options = options or OwnOptions()
    workspace.require_ours()
    held = sorted({*workspace.task_names(), *store.imported_names(workspace)})
    groups = {
        source: group
        for source in filter(_harness_name, sources)
        if (group := find_group(_harness_task(source, options), _slug))
    }
    members = {source: [PREFIX + task for task in group.names] for source, group in groups.items()}
    sources = [each for source in sources for each in members.get(source, [source])]
    data = [each for each in dict.fromkeys(sources) if _is_data(each, held, options)]
    if options.given and not data:
        raise HardBenchError(
            f"{options.given[0]} says how to read data of your own. "
            "Give the file, folder or Hub dataset too."
        )
    if options.include_path and not any(map(_harness_name, data)):
        raise HardBenchError(
            f"--include-path is for a task of the harness. Give it as {PREFIX}TASK."
        )
    datasets = _datasets(data, options)
    if len(datasets) > 1 and (options.name or options.test):
        raise HardBenchError(
            "--name and --test go with one dataset. Give one at a time, or give only files, which "
            "--name makes one dataset."
        )
    names = {source: _task_name(source, options, held) for source in datasets}
    if len(set(names.values())) < len(names):
        raise HardBenchError(
            "Two of these datasets would get the same name. Give one at a time, with --name."
        )
    for source, name in names.items():
        _import(workspace, source, name, options)
    for group in groups.values():
        group.store(workspace)
    renamed = {given: names[source] for source, each in datasets.items() for given in each}
    named = list(dict.fromkeys(renamed.get(source, source) for source in sources))
    tasks: dict[str, Task] = {}
    for name in named or held or ["digits"]:
        latest = _latest(workspace, name, announce=name not in names.values())
        for task in [latest] if latest else find_tasks(workspace, [name]):
            tasks[task.name] = task
    return list(tasks.values()), named


def _is_data(source: str, held: Sequence[str], options: OwnOptions) -> bool:
    """Whether a SOURCE is data to import. A task's name is the task, unless a flag is given."""
    if source.startswith(PREFIX):
        return True
    is_task = source in held or is_built_in(source)
    if local_path(source):
        if is_task and not options.given:
            say(f"{source} stands for the task. To read the path of that name, write ./{source}")
        return not is_task or bool(options.given)
    if is_task or is_hub_id(source) or listed_files(source):
        return not is_task
    if re.search(r"[./\\*]", source):
        raise HardBenchError(f"There is no file or folder {source}. Check the path.")
    refuse_a_config(source, held)
    raise HardBenchError(
        f"There is no task {source!r}, and no file or folder of that name. Give a path, a Hub "
        f"dataset as OWNER/NAME, a task of lm-evaluation-harness as {PREFIX}{source}, or one of: "
        f"{', '.join(dict.fromkeys([*TASKS, *held]))}."
    )


def _harness_name(source: DataSource) -> str | None:
    if not (isinstance(source, str) and source.startswith(PREFIX)):
        return None
    if source == PREFIX:
        raise HardBenchError(f"Name the harness's task too, as in {PREFIX}arc_easy.")
    return source.removeprefix(PREFIX)


def _read(source: DataSource, name: str, options: OwnOptions) -> Imported:
    if not (theirs := _harness_name(source)):
        return import_data(source, name, options)
    allowed = ("--name", "--subset", "--replace", "--include-path")
    if unused := [flag for flag in options.given if flag not in allowed]:
        raise HardBenchError(f"The harness knows how to read {theirs}. Leave out {unused[0]}.")
    return import_harness_task(_harness_task(PREFIX + theirs, options), name)


def _harness_task(source: str, options: OwnOptions) -> HarnessTask:
    folder = options.include_path and str(Path(options.include_path).expanduser().resolve())
    return HarnessTask(name=source.removeprefix(PREFIX), include_path=folder, subset=options.subset)


def _datasets(sources: Sequence[str], options: OwnOptions) -> dict[DataSource, list[str]]:
    """Each dataset with its arguments. A shell turns `shards/*.parquet` into one for each file."""
    paths = {source: local_path(source) for source in sources}
    files = {path: source for source, path in paths.items() if path and path.is_file()}
    groups = [list(files)] if options.name else group_shards(list(files))
    if differ_by_number([group[0] for group in groups if len(group) == 1]):
        say("Each file becomes a task of its own. To read them as one dataset, add --name.")
    together = {files[path]: tuple(group) for group in groups if len(group) > 1 for path in group}
    return grouped(sources, lambda source: together.get(source, source))


def _shown(source: DataSource) -> str:
    return source if isinstance(source, str) else listed(source, 2)


def _task_name(source: DataSource, options: OwnOptions, held: Sequence[str]) -> str:
    own = _slug(_harness_name(source) or short_name(source, options))
    name = own if options.name is None else options.name
    if name != _slug(name):
        raise HardBenchError(
            f"A task's name is up to {_LONGEST_NAME} lower-case letters and digits, with _ or - "
            f"between them. For example: --name {_slug(name)}"
        )
    if options.limit:
        # A trial must never take the place of the whole.
        ending = f"_limit{options.limit}"
        name = name.removesuffix(ending)[: _LONGEST_NAME - len(ending)] + ending
    filtered = [f"{split}_{kind}" for split in STANDARD_SPLITS for kind in FILTERS]
    endings = (*STANDARD_SPLITS, *TABLES, *filtered)
    configs = {f"{task}_{ending}" for task in (*TASKS, *held) for ending in endings}
    if is_built_in(name) or name in configs:
        raise HardBenchError(
            f"Hard-Bench already uses the name {name}. Give {_shown(source)} another, for example: "
            f"--name my_{name}"
        )
    return name


def _slug(text: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    name = re.sub(r"[^a-z0-9_-]+", "_", plain.casefold()).strip("_-")
    return name[:_LONGEST_NAME].strip("_-") or "my_data"


def _import(workspace: Workspace, source: DataSource, name: str, options: OwnOptions) -> None:
    imported = _read(source, name, options)
    active = _active(workspace, name)
    if active and not options.replace and not _is_same_dataset(active, imported):
        raise HardBenchError(
            f"{workspace.root} has a task {name} that was made from other data ({active.source}). "
            "Choose another name with --name, or add --replace."
        )
    record = store.store(workspace, imported)
    say(f"Imported {_shown(source)} as {name}.")
    path = workspace.source_dir(name) / str(record.task.revision) / SOURCE_RECORD
    for line in report_lines(record, imported.label_counts, path):
        say(f"  {line}")
    if active and active.revision != record.task.revision:
        say(f"  This differs from the {name} in the workspace, which stays until this one is done.")


def _active(workspace: Workspace, name: str) -> Task | None:
    """The task whose splits would be replaced. A damaged one is there to be made again."""
    try:
        return find_task(workspace, name) if workspace.record(name) else None
    except DamagedError:
        return None


def _is_same_dataset(active: Task, imported: Imported) -> bool:
    """Whether half of the smaller one's rows are in the other, as after edits or additions."""
    if (active.family, active.modality) != (imported.task.family, imported.task.modality):
        return False
    try:
        stored = [store.read_split(active, split) for split in (active.train.name, *active.tests)]
    except HardBenchError:
        return active.source == imported.task.source
    first, part = active.inputs[0], next(iter(imported.parts("train")))
    is_alike = stored[0].data.schema.field(first) in list(part.schema)
    if not (is_alike or kind_of(active).has_classes):
        # The rows now have another form, as after an upgrade, so none would be found again.
        return active.source == imported.task.source
    old = _labelled_inputs(active, map(as_table, stored))
    new = _labelled_inputs(imported.task, chain(*map(imported.parts, imported.splits)))
    return 2 * np.isin(old, new, assume_unique=True).sum() >= min(len(old), len(new))


def _labelled_inputs(task: Task, tables: Iterable[pa.Table]) -> NDArray[np.int64]:
    """A hash of each different first input, with its label."""

    def hashes(batch: pa.Table) -> Iterator[int]:
        cells = batch[task.inputs[0]].to_pylist()
        if not kind_of(task).has_classes:
            return map(hash, map(str, cells))
        inputs = (cell["bytes"] if task.image else cell for cell in cells)
        labels = (task.labels[label] for label in batch["label"].to_pylist())
        return map(hash, zip(inputs, labels, strict=True))

    batches = chain.from_iterable(map(parts_of, tables))
    return np.unique(np.fromiter(chain.from_iterable(map(hashes, batches)), np.int64))


def _latest(workspace: Workspace, name: str, announce: bool) -> Task | None:
    """The last import, which is newer than the splits if its regeneration did not finish."""
    if name not in store.imported_names(workspace):
        return None
    task = store.stored_task(workspace, name, store.latest_revision(workspace, name))
    active = _active(workspace, name)
    if announce and task and not (active and active.revision == task.revision):
        say(f"{name}: going on with the last import of {task.source}, which has no splits yet.")
    return task
