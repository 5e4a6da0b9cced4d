"""`hard_bench.load`: one config, read straight from its Parquet files."""

import os
from pathlib import Path

from datasets import DatasetDict

from hard_bench.catalog import catalog_name
from hard_bench.errors import HardBenchError, require_count
from hard_bench.hub.folder import (
    activate,
    configs,
    describe_config,
    how_to_load,
    read_intact,
    reload_cached,
    unlisted_configs,
)
from hard_bench.hub.publish import download
from hard_bench.kinds import groups_of, kind_of
from hard_bench.labels.learnable import should_suggest_learnable
from hard_bench.progress import say
from hard_bench.records.splits import TaskRecord
from hard_bench.records.tables import as_dataset, as_table
from hard_bench.records.workspace import Workspace
from hard_bench.selection import Selection, parse_config
from hard_bench.selection.per_label import rank_within_label
from hard_bench.sources import Source, open_source
from hard_bench.splits.build import build_task
from hard_bench.splits.editions import open_recorded
from hard_bench.splits.plan import has_completions
from hard_bench.splits.store import lags_behind_verdicts, refresh_reviewed, reload_reviewed
from hard_bench.splits.tasks import find_task, task_of


def load(
    config: str,
    shots: int | None = None,
    *,
    home: str | Path | None = None,
    repo: str | None = None,
    revision: str | None = None,
) -> DatasetDict:
    """Loads a config such as `sst2_loss`, building the paper edition first if it is missing.

    Args:
        config: `<task>_loss`, `<task>_gradnorm`, `<task>_random`, `<task>_scores`, or any other
            that the card lists, such as `<task>_learnable` or `<task>_round1`.
        shots: Keep only this many training rows of each label, from the hardest down. Where
            rows share no labels, as in completions, it counts them all together.
        home: The workspace. By default `HARD_BENCH_HOME`, else the nearest `hard-bench` in
            this folder or one above it, else a folder in the user's cache.
        repo: Read a published copy, `OWNER/NAME`, instead of a workspace.
        revision: A branch, tag or commit of `repo`.

    Returns:
        `train`, and any test sets that the task has. `<task>_scores` has `train` alone. Each
        split's `info.description` names the edition, k and the fingerprint.

    Raises:
        HardBenchError: The config does not exist, holds fewer rows than `shots`, or has a damaged
            file. The message names the command that makes or mends it.

    Example:
        >>> import hard_bench
        >>> data = hard_bench.load("sst2_loss", shots=2)
        >>> data["train"]["label"][:]
        [0, 1, 0, 1]
    """
    return load_with_record(config, shots, home=home, repo=repo, revision=revision)[0]


def load_with_record(
    config: str,
    shots: int | None = None,
    *,
    home: str | Path | None = None,
    repo: str | None = None,
    revision: str | None = None,
) -> tuple[DatasetDict, TaskRecord]:
    name, selection = _parse(config, shots)
    ending = str(selection)
    workspace = Workspace.for_library(home)
    if repo is None and revision is None:
        record = ensure_built(workspace, name)
        if selection.is_reviewed or ending in ("verdicts", *record.screened_splits):
            record = ensure_current(workspace, name)
        fix = f"Rebuild it with: {workspace.command('build', name)}"
    elif repo is not None and home is None:
        path = download(repo, f"splits/{name}.json", revision)
        # The other files come from the same commit, whose name that folder has.
        record, commit = TaskRecord.read(path), path.parents[1].name
        fix = f"Delete it to download it again, or ask {repo}'s owner to publish again."
    else:
        raise HardBenchError("Give either `home`, or `repo` with or without a `revision`.")

    files = configs(record, public=repo is not None).get(f"{record.task.name}_{ending}")
    if files is None:
        raise _missing(workspace, record, selection, repo)
    try:
        data = DatasetDict()
        for key, file in files.items():
            path = download(repo, file.path, commit) if repo else workspace.path_of(file)
            data[key] = read_intact(path, file, fix)
    except HardBenchError:
        if repo is not None or workspace.record(record.task.name) == record:
            raise
        # A review or a build has replaced the files meanwhile.
        return load_with_record(config, shots, home=home)
    if shots is not None:
        chosen = record.train_splits[ending]
        # A round's written examples come on top of its k.
        if shots > (k := max(chosen.k, *chosen.label_counts)):
            build = workspace.command("build", name, "--k", shots)
            more = f"{'build your own' if repo else 'enlarge it'} with: {build}"
            if ending in record.round_splits:
                more = "load further rounds."
            raise HardBenchError(
                f"{name}_{ending} holds {k} rows {record.task.k_unit}, fewer than the {shots} "
                f"asked for. Ask for at most {k}, or {more}"
            )
        kept = rank_within_label(groups_of(record.task, data["train"])) < shots
        data["train"] = as_dataset(as_table(data["train"]).filter(kept), data["train"].features)
    if not selection.is_table and not record.task.redistributable:
        data = _join_own_copy(workspace, data, record)
    for split in data.values():
        split.info.description = describe_config(record, f"{record.task.name}_{ending}")
    return data, record


def ensure_built(workspace: Workspace, name: str) -> TaskRecord:
    task = find_task(workspace, name)
    record = workspace.record(task.name)
    files = record.files() if record else ()
    if record is None or not all(workspace.path_of(file).is_file() for file in files):
        record = build_task(workspace, task)
        say(f"Built the {record.edition} edition of {task.name}.")
        say(how_to_load(workspace, f"{task.name}_loss"))
    elif unlisted_configs(workspace, record) and os.access(workspace.root, os.W_OK):
        # A build ended between the record and the card, so `load_dataset` still has the old rows.
        with workspace.lock():
            record = workspace.record(task.name) or record
            activate(workspace, record)
            reload_cached(workspace, configs(record))
    return record


def ensure_current(workspace: Workspace, name: str, source: Source | None = None) -> TaskRecord:
    """Built, and with reviewed splits that follow every verdict. `source` spares opening it."""
    record = ensure_built(workspace, name)
    if lags_behind_verdicts(workspace, record):
        record = refresh_reviewed(workspace, source or open_source(find_task(workspace, name)))
        reload_reviewed(workspace, record)
    return record


def _missing(
    workspace: Workspace, record: TaskRecord, selection: Selection, repo: str | None
) -> HardBenchError:
    name, ending, plain = record.task.name, str(selection), selection.by
    if ending == "scores":
        return HardBenchError(
            f"{repo} has no {name}_scores: the authors' scores have no licence, so they are not "
            "published. Leave out `repo` to get them from the authors' repository."
        )
    held = ", ".join(configs(record, public=repo is not None))

    def make(command: str, *words: object) -> str:
        return f" Make it with: {workspace.command(command, name, *words)}"

    of_completions = has_completions(task_of(record))
    needs_classes = not of_completions or selection.is_autofiltered or selection.is_round
    if repo is not None:
        fix = ""
    elif plain == "gradnorm" and plain not in record.splits:
        fix = f" Its scores were made with --loss-only.{make('regenerate', '--no-loss-only')}"
    elif needs_classes and not kind_of(record.task).has_classes:
        fix = ""
    elif plain in record.round_splits:
        fix = " A round never changes, so it has no filtered form."
    elif ending == "verdicts" or (selection.is_reviewed and plain in record.splits):
        review = workspace.command("review", f"{name}_{'loss' if selection.is_table else plain}")
        fix = f" It appears with the first verdict: {review}"
    elif plain in record.splits and record.splits[plain].learnable:
        fix = " Its judges have already left out the rows that they doubt."
    elif plain in record.splits:
        fix = make("build", "--drop-suspects")
    elif selection.round is not None:
        fix = make("rounds", "--rounds", max(selection.round, 1))
    elif of_completions:
        fix = make("regenerate", "--learnable") if selection.is_learnable else ""
    elif not selection.is_learnable:
        fix = " Another score gets a config with --score, on `regenerate` or `build`."
    elif should_suggest_learnable(workspace, name):
        fix = make("build", "--learnable")
    else:
        fix = " The default judges cannot make a learnable split of this task."
    return HardBenchError(f"'{name}_{ending}' is no config here. {name} has: {held}.{fix}")


def _parse(config: str, shots: int | None) -> tuple[str, Selection]:
    name, selection = parse_config(config)
    if shots is not None and selection.is_table:
        raise HardBenchError(f"{config} has every row's {selection}, so it takes no `shots`.")
    if shots is not None:
        require_count("shots", shots)
    return catalog_name(name), selection


def _join_own_copy(workspace: Workspace, data: DatasetDict, record: TaskRecord) -> DatasetDict:
    """Turns row ids into rows of the user's copy. Images are read only when a row is."""
    source = open_recorded(workspace, task_of(record), record)
    joined = DatasetDict()
    for name, split in source.splits.items():
        joined[name] = split.select(as_table(data[name])["row"].to_numpy(), keep_in_memory=True)
    return joined
