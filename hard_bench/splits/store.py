"""Storing a task's splits, and keeping the reviewed ones in step with the verdicts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from hard_bench.catalog import STANDARD_SPLITS, Task, TaskInfo
from hard_bench.errors import HardBenchError, warn
from hard_bench.hub.folder import (
    activate,
    configs,
    reload_cached,
    split_pieces,
    store,
    store_table,
    verdicts_table,
)
from hard_bench.labels.learnable import ensure_judgements, judge_further, warn_of_few_approved
from hard_bench.labels.suspects import ensure_suspects, judges_to_ask, whole_dataset
from hard_bench.labels.verdicts import verdicts_by_row
from hard_bench.progress import counted, say
from hard_bench.records.files import write_bytes
from hard_bench.records.judgements import Judgements
from hard_bench.records.logs import Log
from hard_bench.records.scores import Scores
from hard_bench.records.splits import HeldOutSplit, StoredFile, TaskRecord
from hard_bench.records.verdicts import Verdict, standing, verdicts_fingerprint
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.selection import (
    AUTOFILTERED,
    CONTROL,
    LEARNABLE,
    REVIEWED,
    Selection,
    config_rules,
    require_config,
)
from hard_bench.selection.per_label import Ints, warn_of_short_labels
from hard_bench.selection.rules import LENGTH_MATCHED
from hard_bench.sources import Source
from hard_bench.sources.fingerprint import fingerprint
from hard_bench.splits.editions import require_recorded_source
from hard_bench.splits.plan import (
    SplitOptions,
    gather_evidence,
    has_completions,
    plan_splits,
    require_judged_as_built,
    with_filters,
)
from hard_bench.splits.rounds import warn_of_lost_rounds, with_rounds


def write_splits(
    workspace: Workspace, source: Source, scores: Scores, options: SplitOptions = SplitOptions()
) -> TaskRecord:
    """Stores the scores and their splits, and makes their edition the task's active one.

    Splits that need judges are written inside `splits_lock`, which has asked them.
    """
    task, k = source.task, options.k_for(source, scores.origin.k)
    totals = source.label_counts()
    with workspace.lock():
        active = active_record(workspace, task, quietly=True)
        ranking = options.ranking or (active and active.origin.ranking)
        if ranking and has_completions(task):
            scores = replace(scores, origin=scores.origin.model_copy(update={"ranking": ranking}))
        names = _plain_splits(workspace, scores, task, options, active)
        filters = (None, AUTOFILTERED) if options.drops_suspects(active) else (None,)
        selections = with_filters(names, *filters)
        warn_of_short_labels(totals, task.labels, k, task.name)
        evidence = gather_evidence(workspace, source, selections)
        if evidence.judgements:
            warn_of_few_approved(evidence.judgements, source, k)
        store_split = partial(_store_split, workspace, source)
        content = scores.to_parquet(task.labels)
        record = TaskRecord(
            task=TaskInfo(**task.model_dump()),
            origin=scores.origin,
            scores_fingerprint=scores.fingerprint,
            scores_file=store(workspace, task.name, "scores", lambda to: to.write_bytes(content)),
            source_label_counts=totals,
            splits=plan_splits(source, scores, selections, k, evidence, store_split),
            tests={name: _store_test(workspace, source, name) for name in source.tests},
        )
        record = _with_verdicts(workspace, source, scores, record)
        record = with_rounds(workspace, source, record, active)
        write_bytes(workspace.scores_path(task.name, scores.origin.edition), content)
        activate(workspace, record)
        reload_cached(workspace, configs(record))
    warn_of_lost_rounds(workspace, active, record)
    if record.learnable:
        say(f"{task.name}_learnable: {record.learnable.quality}")
    if record.screened_splits:
        _tell_of_suspects(workspace, record)
    if active and active.task != record.task:
        _tell_of_lapsed_verdicts(workspace, source)
    return record


@contextmanager
def splits_lock(
    workspace: Workspace, source: Source, scores: Scores, options: SplitOptions
) -> Iterator[None]:
    """Stores the suspects and the judgements that the splits need, then takes the workspace's lock.

    The judges can take minutes, for which the lock would keep every other command waiting.
    """
    options.require_suitable(source.task)
    active = active_record(workspace, source.task, quietly=True)
    if options.drops_suspects(active):
        ensure_suspects(workspace, source, options.judges if options.drop_suspects else ())
    path = workspace.judgements_path(source.task.name)
    before = path.read_bytes() if active and active.learnable and path.is_file() else None
    if options.makes_learnable(active) and not has_completions(source.task):
        names = options.judges if options.learnable else ()
        ensure_judgements(workspace, source, options.k_for(source, scores.origin.k), names)
    with workspace.lock():
        try:
            yield
        except BaseException:
            # If no new splits were stored, the active ones still rest on the earlier judgements.
            if before and active_record(workspace, source.task, quietly=True) == active:
                write_bytes(path, before)
            raise


def require_usable_judges(
    workspace: Workspace, source: Source, options: SplitOptions
) -> Judgements | None:
    """Fails now on judges that `splits_lock` would fail on after a predictor's long work.

    It gives any new judgements without storing them, as the active splits rest on the earlier ones.
    """
    active = active_record(workspace, source.task, quietly=True)
    if options.drops_suspects(active):
        names = options.judges if options.drop_suspects else ()
        for judge in judges_to_ask(workspace, source, names):
            judge.check(source, workspace.features_dir(source.task.name))
    if not options.makes_learnable(active) or has_completions(source.task):
        return None
    names = options.judges if options.learnable else ()
    return judge_further(workspace, source, options.k_for(source, source.task.k), names)


def active_record(workspace: Workspace, task: Task, quietly: bool = False) -> TaskRecord | None:
    try:
        return workspace.record(task.name)
    except DamagedError:
        message = f"{task.name}'s split record is damaged, so its edition and k are chosen anew."
        if not quietly:
            warn(message)
        return None


def lags_behind_verdicts(workspace: Workspace, record: TaskRecord) -> bool:
    log = workspace.verdicts_path(record.task.name)
    return verdicts_fingerprint(log) != record.verdicts_fingerprint


def refresh_reviewed(workspace: Workspace, source: Source) -> TaskRecord:
    """Brings the reviewed splits and the card up to the verdicts."""
    record = held_record(workspace, source.task.name)
    ignores_labels = record.verdicts_file and not record.compares_labels
    if not (ignores_labels or lags_behind_verdicts(workspace, record)):
        return record
    with workspace.lock():
        record = held_record(workspace, source.task.name)
        require_recorded_source(workspace, record, source)
        scores = Scores.read(workspace.path_of(record.scores_file))
        record = _with_verdicts(workspace, source, scores, record)
        activate(workspace, record)
    return record


def refresh_rounds(workspace: Workspace, source: Source) -> None:
    """Brings the round configs and the card up to the rounds record."""
    with workspace.lock():
        before = held_record(workspace, source.task.name)
        require_recorded_source(workspace, before, source)
        if (record := with_rounds(workspace, source, before, before)) != before:
            activate(workspace, record)
    warn_of_lost_rounds(workspace, before, record)


def reload_reviewed(workspace: Workspace, record: TaskRecord) -> None:
    """Follows the last `refresh_reviewed` of a command. After each, it would fill the disk."""
    names = [name for name, split in record.splits.items() if split.review]
    names += record.screened_splits
    names += ["verdicts"] if record.verdicts_file else []
    reload_cached(workspace, [f"{record.task.name}_{name}" for name in names])
    # A verdict cannot wait for the judges, so rejections may outrun the rows that they approved.
    plain, reviewed = (record.splits.get(name) for name in (LEARNABLE, f"{LEARNABLE}_{REVIEWED}"))
    if record.learnable and plain and reviewed and len(reviewed.rows) < len(plain.rows):
        name, lacking = record.task.name, counted(len(plain.rows) - len(reviewed.rows), "row")
        warn(
            f"{name}_learnable_reviewed is {lacking} short, because the judges have approved no "
            f"more. To have them judge any that are left: {workspace.command('build', name)}"
        )


def held_record(workspace: Workspace, name: str) -> TaskRecord:
    if (record := workspace.record(name)) is None:
        raise HardBenchError(f"{workspace.root} no longer holds {name}. Run the command again.")
    return record


def _tell_of_suspects(workspace: Workspace, record: TaskRecord) -> None:
    name, split = record.task.name, record.splits[LEARNABLE]
    config = f"{name}_{LEARNABLE}"
    if split.suspects:
        say(
            f"{config} leaves out {counted(split.suspects, 'suspect')}, where the prompt does not "
            f"help to predict the answer. To see them: {workspace.command('review', name)}"
        )
    if len(split.rows) < len(record.splits[CONTROL].rows):
        warn(
            f"{config} has only {counted(len(split.rows), 'row')}, because all others are suspects "
            "or were rejected. Keep some in a review, or score with a stronger --predictor."
        )


def _tell_of_lapsed_verdicts(workspace: Workspace, source: Source) -> None:
    name = source.task.name
    verdicts = standing(Log(workspace, name, Verdict).read())
    by_row = verdicts_by_row(whole_dataset(source), verdicts) if verdicts else {}
    present = {given[0].content for given in by_row.values()}
    if lapsed := sum(each.content not in present for each in verdicts):
        say(
            f"{name}: {lapsed:,} of {counted(len(verdicts), 'verdict')} lapsed, because the row or "
            "its label was edited, or removed. The log keeps them."
        )


def _plain_splits(
    workspace: Workspace,
    scores: Scores,
    task: Task,
    options: SplitOptions,
    active: TaskRecord | None,
) -> list[str]:
    """The standard splits and the extra ones, which by default are those that the task had."""
    extra, is_a_score = options.extra_splits, LEARNABLE in scores.names
    names = [name for name in STANDARD_SPLITS if name in (*scores.names, CONTROL)]
    if scores.has_lengths:
        names.append(LENGTH_MATCHED)
    for name in extra or ():
        require_config(workspace, scores, name, task.name)
        names.append(name)
    if extra is None and active:
        rules = [name for name in config_rules() if not Selection(name).is_learnable]
        for name in active.plain_selections:
            if active.splits[name].learnable or name in active.screened_splits:
                continue
            if name in (*scores.names, *rules):
                names.append(name)
            else:
                say(f"{task.name}_{name} is gone, because the scores that are now active lack it.")
    is_judged = options.makes_learnable(active)
    if is_judged and has_completions(task) and not scores.has_ifd:
        raise HardBenchError(
            f"A learnable split of completions needs each row's IFD, which {task.name}'s scores "
            f"lack. Add it with: {workspace.command('regenerate', task.name, '--learnable')}"
        )
    if is_judged and is_a_score:
        raise HardBenchError(
            f"{task.name}_learnable names a score of yours. Rename its function, or add "
            "--no-learnable."
        )
    if LEARNABLE in names and not (is_a_score or is_judged):
        raise HardBenchError(f"{LEARNABLE} is no score. Its split is made by --learnable.")
    return list(dict.fromkeys([*names, LEARNABLE] if is_judged else names))


def _with_verdicts(
    workspace: Workspace, source: Source, scores: Scores, record: TaskRecord
) -> TaskRecord:
    name, selections = record.task.name, with_filters(record.plain_selections, REVIEWED)
    Log(workspace, name, Verdict).restore()
    mark = verdicts_fingerprint(workspace.verdicts_path(name))
    evidence = gather_evidence(workspace, source, selections, anew=True)
    require_judged_as_built(workspace, record, evidence.judgements)
    if evidence.verdicts or record.verdicts_file:
        selections += map(Selection, record.screened_splits)
    store_split = partial(_store_split, workspace, source)
    reviewed = plan_splits(source, scores, selections, record.k, evidence, store_split)
    others = {key: split for key, split in record.splits.items() if not split.review}
    table = verdicts_table(evidence.verdicts or {})
    return record.model_copy(
        update={
            "splits": others | reviewed,
            "verdicts_fingerprint": mark,
            "verdicts_file": store_table(workspace, name, "verdicts", [table]) if table else None,
            "compares_labels": bool(table),
        }
    )


def _store_split(workspace: Workspace, source: Source, name: str, rows: Ints) -> StoredFile:
    pieces = split_pieces(source.task, source.train, rows)
    return store_table(workspace, source.task.name, f"{name}-train", pieces)


def _store_test(workspace: Workspace, source: Source, name: str) -> HeldOutSplit:
    rows = source.tests[name]
    pieces = split_pieces(source.task, rows, np.arange(len(rows)))
    return HeldOutSplit(
        size=len(rows),
        fingerprint=fingerprint(source.test_digests[name]),
        file=store_table(workspace, source.task.name, name, pieces),
    )
