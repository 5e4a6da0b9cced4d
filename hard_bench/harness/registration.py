"""Task files that make the harness see an editable install, and the user's own tasks."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import yaml

from hard_bench.catalog import STANDARD_SPLITS, TASKS, shipped_dir
from hard_bench.catalog.task import HARNESS
from hard_bench.errors import HardBenchError, warn
from hard_bench.harness.logs import EASIEST
from hard_bench.kinds import kind_of
from hard_bench.records.files import write_text
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.selection import HARDEST, RANDOM, parse_config
from hard_bench.sources.harness_tasks import HarnessGroup

# Only a file that starts with this line is ever replaced or removed.
_HEADER = "# Written by `hard-bench register`. To change it, include it from a file of your own.\n"
# Where a suggested command registers tasks, since the harness's own folder may be read-only.
_SUGGESTED_FOLDER = Path("hard-bench-tasks")
_MOST_SHOTS = 16
# 1,024 tokens at three bytes each. English takes a little over four.
_PROMPT_BYTES = 3072

Config = dict[str, Any]


def harness_dir() -> Path:
    """The folder that the harness scans without being told to."""
    spec = find_spec("lm_eval")
    if spec is None or spec.origin is None:
        raise HardBenchError("The harness is not installed. Run: pip install lm-eval")
    return Path(spec.origin).parent / "tasks"


def default_dir() -> Path:
    """Where `register` writes when no folder is named."""
    # Not `hardbench`, which belongs to the wheel.
    return harness_dir() / "hardbench_registered"


def lm_eval_command(
    tasks: Sequence[str],
    *flags: object,
    workspace: Workspace | None = None,
    include_path: Path | None = None,
) -> str:
    """A line for the shell that runs `tasks` in the harness, on the splits of `workspace`.

    Hard-Bench's tasks that the harness would not find are included, and first registered if they
    are the workspace's own. `include_path` is a folder of the user's that has the tasks.
    """
    usual = Workspace.for_library()
    workspace = workspace or usual
    words = ["lm_eval", "--tasks", ",".join(tasks), *map(str, flags)]
    unseen = [name for name in tasks if name.startswith("hardbench") and not _sees(name, workspace)]
    is_found = workspace == usual and not usual.given
    start = "" if is_found else f"HARD_BENCH_HOME={shlex.quote(str(workspace.root))} "
    if include_path is None and unseen:
        include_path = shipped_dir()
        if not all((include_path / f"{name}.yaml").is_file() for name in unseen):
            include_path = _SUGGESTED_FOLDER
            start = f"{workspace.command('register', '--to', include_path)} && {start}"
    if include_path:
        words += ["--include_path", str(include_path)]
    return start + shlex.join(words)


def _sees(name: str, workspace: Workspace) -> bool:
    """Whether the harness finds this workspace's task without being told where."""
    registered = default_dir() / f"{name}.yaml"
    if registered.is_file():
        return not _serves_another(registered, workspace)
    return (harness_dir() / "hardbench" / registered.name).is_file()


def register(workspace: Workspace, folder: Path) -> tuple[list[str], list[str]]:
    """Writes the task files into `folder`. Returns the shipped and the own names among them.

    Tasks that were registered from other workspaces stay, as long as they exist.
    """
    shipped = {path.stem: path for path in sorted(shipped_dir().glob("*.yaml"))}
    installed = harness_dir() / "hardbench"
    stubs = {
        name: {"include": str(path)}
        for name, path in shipped.items()
        if not (installed / path.name).is_file()
    }
    if folder.resolve() != default_dir().resolve():
        # The harness warns of each task that it finds twice.
        stubs = {name: stub for name, stub in stubs.items() if not _is_registered(name, stub)}
    own: dict[str, Config] = {}
    for record in workspace.records():
        configs = _configs(record, workspace)
        # A task that is itself called so keeps its name.
        if (easiest := f"{record.task.name}_{EASIEST}") in workspace.task_names():
            configs.pop(f"hardbench_{easiest}", None)
        if taken := sorted(configs.keys() & {*shipped, *own}):
            warn(
                f"{record.task.name} is left out, because {taken[0]} names another task. "
                "Give it another name."
            )
        else:
            own |= configs
    own |= _groups(workspace, own, shipped)
    ours = _written_files(folder)
    files = {folder / f"{name}.yaml": config for name, config in (stubs | own).items()}
    if foreign := [path for path in files if path.exists() and path not in ours]:
        raise HardBenchError(
            f"{foreign[0]} was not written by this command, so it is left alone. "
            "Move it, or choose another folder with --to."
        )
    for path, config in files.items():
        write_text(path, _file_text(config))
    stale = [path for path in ours if path not in files and not _serves_another(path, workspace)]
    _remove(stale, folder)
    return list(stubs), list(own)


def unregister(folder: Path) -> int:
    """Removes what `register` wrote, and returns the number of files."""
    ours = _written_files(folder)
    _remove(ours, folder)
    return len(ours)


def _configs(record: TaskRecord, workspace: Workspace) -> dict[str, Config]:
    """The task files that a workspace's task needs beside the shipped ones, by name.

    No label or column name is written here: the task class reads those from the record.
    """
    name, test = record.task.name, next(iter(record.tests))
    splits, keys, as_questions = [*record.splits, EASIEST], {}, {}
    if record.task.family == HARNESS:
        # Not the original's file, whose tags would then take in these tasks too.
        included = shipped_dir() / "_source_yaml"
    elif name in TASKS and (included := shipped_dir() / f"hardbench_{name}.yaml").is_file():
        splits = [by for by in record.splits if by not in STANDARD_SPLITS]
    elif kind_of(record.task).can_be_prompted:
        included = shipped_dir() / "_common_yaml"
        keys = {"test_split": test, "num_fewshot": _shots(record, workspace)}
        as_questions = {"hardtest": HARDEST, "randomtest": RANDOM}
    else:
        return {}
    configs = {}
    for form in (*splits, *as_questions):
        task = _task_name(name, form)
        configs[task] = {
            "include": str(included),
            "task": task,
            "dataset_name": f"{name}_{as_questions.get(form, form)}",
            "dataset_kwargs": {"home": str(workspace.root)},
            **keys,
        }
        if form in as_questions:
            configs[task] |= {"test_split": "train", "fewshot_split": test}
    return configs


def _task_name(name: str, form: str) -> str:
    return f"hardbench_{name}" if form == str(HARDEST) else f"hardbench_{name}_{form}"


def _groups(
    workspace: Workspace, tasks: Mapping[str, Config], shipped: Collection[str]
) -> dict[str, Config]:
    """The harness's groups over our tasks, in each form that all of a group's tasks have."""

    def in_form(member: Config, names: Mapping[str, str], form: str) -> Config:
        if "group" not in member:
            return {**member, "task": _task_name(names[member["task"]], form)}
        members = [in_form(each, names, form) for each in member["task"]]
        return {**member, "group": _task_name(member["group"], form), "task": members}

    configs = {}
    for path in sorted(HarnessGroup.folder(workspace).glob("*.json")):
        group = HarnessGroup.read(path)
        names = list(group.names.values())
        if lacking := [name for name in names if _task_name(name, str(RANDOM)) not in tasks]:
            again = workspace.command("regenerate", *lacking)
            warn(f"The group {group.config['group']} lacks some of its tasks. Run: {again}")
            continue
        first = workspace.record(names[0])
        for form in (*(first.splits if first else ()), EASIEST):
            config = in_form(group.config, group.names, form)
            if config["group"] in (*tasks, *shipped):
                warn(f"The group {config['group']} is left out, because a task has that name.")
            elif all(_task_name(name, form) in tasks for name in names):
                configs[config["group"]] = config | {
                    "dataset_kwargs": {"home": str(workspace.root)}
                }
    return configs


def _shots(record: TaskRecord, workspace: Workspace) -> int:
    """As many demonstrations as fit when all are long ones, in whole rounds of the labels."""
    task = record.task
    try:
        tables = [
            pq.read_table(workspace.path_of(file), columns=list(task.inputs))
            for file in record.split_files()
        ]
    except (OSError, ValueError) as error:
        raise HardBenchError(
            f"The data of {task.name} cannot be read. Run: {workspace.command('build', task.name)}"
        ) from error
    sizes = [len(str(row).encode()) for table in tables for row in table.to_pylist()]
    long_row = np.quantile(sizes, 0.95) + len("label: ") + max(map(len, task.labels))
    # One row of a pool may be a copy of the question, and one row's room is the question's.
    fitting = min(_MOST_SHOTS, _PROMPT_BYTES // long_row - 1, min(map(len, tables)) - 1)
    return int(max(1, fitting // len(task.labels) * len(task.labels) or fitting))


def _file_text(config: Config) -> str:
    return _HEADER + yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def _is_registered(name: str, config: Config) -> bool:
    path = default_dir() / f"{name}.yaml"
    return path.is_file() and path.read_bytes() == _file_text(config).encode()


def _written_files(folder: Path) -> list[Path]:
    header = _HEADER.encode()
    paths = sorted(folder.glob("hardbench*.yaml"))
    return [path for path in paths if path.is_file() and path.read_bytes().startswith(header)]


def _serves_another(path: Path, workspace: Workspace) -> bool:
    """Whether the file is for a task that another workspace still has."""
    try:
        config = yaml.safe_load(path.read_bytes())
        other = Workspace(Path(config["dataset_kwargs"]["home"]))
        if "group" in config:
            return other != workspace and other.exists()
        task = parse_config(config["dataset_name"])[0]
    except (yaml.YAMLError, KeyError, TypeError, HardBenchError):
        return False
    return other != workspace and other.record_path(task).is_file()


def _remove(paths: list[Path], folder: Path) -> None:
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise HardBenchError(
                f"Cannot remove {path}: {error.strerror}. Run this as the user who owns it."
            ) from error
    # A folder named with --to is the user's, even when it is empty.
    if folder == default_dir() and folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
