"""Opening a task of lm-evaluation-harness by its name, with its data from the mirror if any."""

import logging
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from hard_bench.catalog.task import HarnessTask
from hard_bench.errors import HardBenchError, UnavailableError, first_line
from hard_bench.records.tables import without_progress_bars
from hard_bench.seeding import seeded_globally
from hard_bench.sources.files.table import listed
from hard_bench.sources.locations import mirror, not_in_mirror

PREFIX = "lm_eval:"
MULTIPLE_CHOICE, GENERATIVE = "multiple_choice", "generate_until"
# Python's and NumPy's, as `lm_eval` sets them. Some tasks shuffle their choices.
_SEEDS = 0, 1234


def find_entry(wanted: HarnessTask) -> tuple[Any, Any]:
    """The harness's `TaskManager`, and its entry for the task, which has `yaml_path` and `cfg`."""
    from lm_eval.tasks import TaskManager

    roots = [Path(str(files("lm_eval"))) / "tasks"]
    if wanted.include_path:
        if not Path(wanted.include_path).is_dir():
            raise HardBenchError(f"There is no folder {wanted.include_path}. Check --include-path.")
        roots.insert(0, Path(wanted.include_path))
    # Parsing all the harness's task files takes many times as long as searching them.
    word = re.compile(rb"(?<![\w-])%b(?![\w-])" % re.escape(wanted.name.encode()))
    for root in roots:
        paths = (path for path in root.rglob("*.yaml") if path.is_file())
        found = sorted(path for path in paths if wanted.name.encode() in path.read_bytes())
        folders = dict.fromkeys(path.parent for path in found if word.search(path.read_bytes()))
        with _quietly():
            # Of two files with one task name the harness takes the first, and of folders the last.
            manager = TaskManager(include_path=list(folders)[::-1], include_defaults=False)
        if wanted.name in manager.all_subtasks:
            return manager, manager.task_index[wanted.name]
        if entry := manager.task_index.get(wanted.name):
            members = sorted(entry.tags) if wanted.name in manager.all_tags else entry.cfg["task"]
            names = [each for each in members if isinstance(each, str)]
            raise HardBenchError(
                f"{wanted.name} stands for several of the harness's tasks. Give them one by one"
                + (f": {listed([PREFIX + name for name in names])}." if names else ".")
            )
    raise HardBenchError(
        f"The harness has no task {wanted.name!r}. `lm_eval ls tasks` lists its own. For one of "
        "yours, give its folder with --include-path, and check that its YAML is valid."
    )


def data_overrides(wanted: HarnessTask, config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys to set in the task's config, so that it reads the subset from the mirror."""
    overrides: dict[str, Any] = {"dataset_name": wanted.subset} if wanted.subset else {}
    repo, root = str(config.get("dataset_path") or ""), mirror()
    is_on_hub = repo.count("/") == 1 and not Path(repo).exists()
    if root and is_on_hub and not config.get("custom_dataset"):
        if not (root / "hub" / repo).is_dir():
            raise not_in_mirror(f"hub/{repo}")
        overrides["dataset_path"] = str(root / "hub" / repo)
    return overrides


@contextmanager
def opened_task(
    wanted: HarnessTask,
    changes: Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Iterator[Any]:
    """The harness's own task object, if its training rows can be scored. Read it in the block.

    `changes` replace keys of its config, and `metadata` is added to its own.
    """
    manager, entry = find_entry(wanted)
    if "class" not in entry.cfg:
        # Before a download that may be large.
        _require_usable(wanted.name, entry.cfg)
    overrides = data_overrides(wanted, entry.cfg) | dict(changes or {})
    if metadata:
        own = entry.cfg.get("metadata")
        overrides["metadata"] = {**(own if isinstance(own, dict) else {}), **metadata}
    with _quietly(), seeded_globally(*_SEEDS), tempfile.TemporaryDirectory() as cache:
        if "dataset_path" in overrides:
            # The usual cache goes by a folder's name and card, and would miss a change of rows.
            fresh = {"cache_dir": cache, "keep_in_memory": True}
            overrides["dataset_kwargs"] = (entry.cfg.get("dataset_kwargs") or {}) | fresh
        try:
            # Only a group can change the config of a task that the harness knows by name.
            group = {"group": "hard_bench", "task": [{"task": wanted.name, **overrides}]}
            (task,) = manager.load(group)["tasks"].values()
        except Exception as error:  # A task runs code of its own, and downloads.
            hint = "Choose another with --subset." if "BuilderConfig" in str(error) else ""
            check = ["lm_eval", "--model", "dummy", "--tasks", wanted.name]
            if wanted.include_path:
                check += ["--include_path", wanted.include_path]
            raise UnavailableError(
                f"The harness cannot load {wanted.name} ({first_line(error)}). "
                + (hint or f"Check that `{shlex.join(check)}` runs.")
            ) from error
        _require_usable(wanted.name, vars(task.config) | {"output_type": task.OUTPUT_TYPE})
        yield task


def first_reading(task: Any) -> Any:
    """The questions as the task read them when it was opened. Some shuffle at every reading."""
    return task.task_docs


def split_names(config: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The split that demonstrations can come from, and the one that the task is tested on."""
    test = config.get("test_split") or config.get("validation_split")
    fewshot = config.get("fewshot_config") or {}
    own = fewshot.get("split") if isinstance(fewshot, dict) else fewshot.split
    # The harness's order of preference.
    keys = ("fewshot_split", "training_split", "validation_split")
    names = (own, *map(config.get, keys))
    return next((name for name in names if name and name != test), None), test


def _require_usable(name: str, config: Mapping[str, Any]) -> None:
    train, test = split_names(config)
    output = config.get("output_type") or GENERATIVE
    if output not in (MULTIPLE_CHOICE, GENERATIVE):
        reason = f"its output type is {output}, and not {MULTIPLE_CHOICE} or {GENERATIVE}"
    elif config.get("doc_to_image") or config.get("doc_to_audio"):
        reason = "its questions have images or sound, which a language model cannot score"
    elif not test:
        reason = "it has no test or validation split"
    elif not train:
        reason = f"it has no training or few-shot split apart from {test}, which it is tested on"
    else:
        return
    raise refusal(name, reason)


def refusal(name: str, reason: str) -> HardBenchError:
    return HardBenchError(
        f"{PREFIX}{name} cannot be a source: {reason}. Choose another task, or give a changed "
        "copy of this one with --include-path."
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the harness's remarks on a task's metrics, and the bars of `datasets`."""
    logger = logging.getLogger("lm_eval")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with without_progress_bars():
            yield
    finally:
        logger.setLevel(level)
