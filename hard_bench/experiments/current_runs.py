"""Which of a workspace's stored runs still count, and why the others do not.

A run counts if some stored scores would select its rows again. The report and the leaderboard both
start from here.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from hard_bench.errors import HardBenchError
from hard_bench.experiments.task_data import TaskData, read_task
from hard_bench.experiments.trials import make_trial
from hard_bench.grouping import grouped
from hard_bench.kinds import groups_of
from hard_bench.progress import progress
from hard_bench.records.runs import DEV, Run, RunRecord, RunSpec, superseded
from hard_bench.records.scores import Scores
from hard_bench.records.workspace import PREVIOUS, Workspace
from hard_bench.results.frame import Comparison, Evaluation, compare, evaluations_of
from hard_bench.results.methods import ScoreSet, task_order
from hard_bench.selection import RANDOM, Selection
from hard_bench.selection.per_label import rank_within_label
from hard_bench.sources import Source
from hard_bench.sources.fingerprint import fingerprint, row_digests
from hard_bench.splits.plan import gather_evidence
from hard_bench.splits.tasks import find_tasks

_REPLACED = "Its split or test set has since been replaced."
_SUPERSEDED = "It may come from earlier code of its method. Call experiment on it again."

# What decides a run's rows beside the scores: its split, its k and its draw.
_Cell = tuple[Selection, int, int]
# From a cell to the fingerprint that one set of scores gives its rows, if it gives any.
_Fingerprints = Callable[[_Cell], str | None]


@dataclass(frozen=True)
class CurrentRuns:
    """Some tasks of a workspace, with their runs that count."""

    tasks: list[TaskData]
    comparisons: list[Comparison]
    # The reason for each run that does not count, by the run's name.
    left_out: dict[str, str]


def current_runs(
    workspace: Workspace, asked: Sequence[str] = (), every_source: bool = False
) -> CurrentRuns:
    """Reads the tasks that were asked for, or else all. Runs on a dev set are for tuning alone.

    A task's source is opened only to check its runs, unless `every_source` is set.
    """
    left_out: dict[str, str] = {}
    runs = grouped(_records(workspace, left_out), lambda record: record.spec.task)
    names = _task_names(workspace, asked, {*workspace.task_names(), *runs})
    tasks, evaluations = [], list[Evaluation]()
    for name in progress("Reading runs", names, unit="task"):
        tasks.append(data := read_task(workspace, name, every_source or name in runs))
        if name in runs:
            evaluations += _evaluations(workspace, data, runs[name], left_out)
    return CurrentRuns(tasks, _without_lone_repeats(compare(evaluations)), left_out)


def _records(workspace: Workspace, left_out: dict[str, str]) -> list[RunRecord]:
    """The runs without their predictions, which can be gigabytes."""
    found = []
    for folder in sorted(workspace.runs_dir.glob("[!.]*/")) if workspace.exists() else []:
        try:
            record = RunRecord.read(folder / "run.json")
        except HardBenchError as error:
            left_out[folder.name] = str(error)
            continue
        if folder.name != record.spec.name:
            left_out[folder.name] = "Its folder was renamed, or is a copy of another run's."
        elif record.spec.on != DEV:
            found.append(record)
    left_out |= dict.fromkeys(superseded(found), _SUPERSEDED)
    return [record for record in found if record.spec.name not in left_out]


def _task_names(workspace: Workspace, asked: Sequence[str], held: Collection[str]) -> list[str]:
    wanted = set() if asked else set(held)
    for name in asked:
        meant = [name] if name in held else [task.name for task in find_tasks(workspace, [name])]
        if not (found := [task for task in meant if task in held]):
            has = ", ".join(sorted(held)) or "no splits and no runs"
            raise HardBenchError(f"{workspace.root} holds nothing of {name}. It has: {has}.")
        wanted.update(found)
    return sorted(wanted, key=task_order)


def _evaluations(
    workspace: Workspace, data: TaskData, records: Sequence[RunRecord], left_out: dict[str, str]
) -> Iterator[Evaluation]:
    """Reads each of a task's runs that counts, under the scores that selected its rows."""
    tests = data.record.tests if data.record else {}
    current = []
    for record in records:
        if any(tests[n].fingerprint != own for n, own in record.spec.tests.items() if n in tests):
            left_out[record.spec.name] = _REPLACED
        else:
            current.append(record)
    score_sets = _score_sets(workspace, data, current)
    for spec in (record.spec for record in current):
        of_edition = [each for each in score_sets if each.edition == spec.edition]
        serves = [s for s in of_edition if score_sets[s](_cell(spec)) == spec.split_fingerprint]
        if not serves:
            left_out[spec.name] = _REPLACED
            continue
        try:
            run = Run.read(workspace.runs_dir / spec.name)
        except HardBenchError as error:
            left_out[spec.name] = str(error)
            continue
        # A random run serves every set of scores that would have drawn its rows.
        for scoring in serves if _is_random(spec) else serves[:1]:
            yield from evaluations_of(run, scoring, data.task)


def _without_lone_repeats(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Random runs serve several sets of scores. With no hard run beside them, they show once."""

    def shown_by(each: Comparison) -> set[tuple[str, str]]:
        return {(run.name, each.setting.test) for run in each.frame.run.unique()}

    alone = [each for each in comparisons if list(each.runs) == [RANDOM]]
    shown = {run for each in comparisons if each not in alone for run in shown_by(each)}
    repeats = []
    for each in alone:
        if shown.issuperset(shown_by(each)):
            repeats.append(each)
        shown |= shown_by(each)
    return [each for each in comparisons if each not in repeats]


def _score_sets(
    workspace: Workspace, data: TaskData, records: Sequence[RunRecord]
) -> dict[ScoreSet, _Fingerprints]:
    """The sets of scores that runs can count under, the active one first."""
    found: dict[ScoreSet, _Fingerprints] = {}
    if data.source:
        try:
            selections = {Selection.of_run(record.spec) for record in records}
            found = dict(_stored_scores(workspace, data, data.source, selections))
        except HardBenchError as error:
            data.notes.append(f"Runs are checked only against the stored splits. {error}")
    checked = {scoring.edition for scoring in found}
    for scoring in dict.fromkeys(_named_scoring(data, record) for record in records):
        if scoring.edition not in checked:
            found[scoring] = _remembered(data, scoring, records)
    return dict(sorted(found.items(), key=lambda item: not item[0].active))


def _stored_scores(
    workspace: Workspace, data: TaskData, source: Source, selections: Collection[Selection]
) -> Iterator[tuple[ScoreSet, _Fingerprints]]:
    """Each stored set of this source's scores, by which a run's rows are selected again."""
    evidence = gather_evidence(workspace, source, selections)

    def selected(scores: Scores, cell: _Cell) -> str | None:
        try:
            return make_trial(source, scores, *cell, evidence).spec("", "", {}).split_fingerprint
        except HardBenchError:
            return None

    active = data.record.edition if data.record else None
    previous = workspace.scores_path(data.name, PREVIOUS)
    for path in sorted(set(previous.parent.glob("[!.]*.parquet")) - {previous}):
        scores = Scores.read(path)
        origin, key = scores.origin, scores.fingerprint[:8]
        if origin.source_fingerprint == source.fingerprint:
            aside = path.stem != origin.edition
            scoring = ScoreSet(origin.edition, origin.predictor, key, aside, path.stem == active)
            yield scoring, cache(partial(selected, scores))


def _remembered(data: TaskData, scoring: ScoreSet, records: Sequence[RunRecord]) -> _Fingerprints:
    """Stands in for scores that are out of reach: by the stored split, or else the newest run."""
    newest = {
        _cell(record.spec): record.spec.split_fingerprint
        for record in sorted(records, key=lambda record: record.date)
        if record.spec.edition == scoring.edition
        if _is_random(record.spec) or _named_scoring(data, record) == scoring
    }

    def remembered(cell: _Cell) -> str | None:
        split, k, draw = cell
        stored = _stored_fingerprint(data, str(split), k) if scoring.active and not draw else None
        return stored or newest.get(cell)

    return cache(remembered)


def _cell(spec: RunSpec) -> _Cell:
    # The harness always reads a config.
    if spec.kind.is_prompted:
        return Selection.parse(spec.selection), spec.k, 0
    selection = Selection.of_run(spec)
    return selection, spec.k, (spec.seed or 0) if selection.rule.is_drawn else 0


def _is_random(spec: RunSpec) -> bool:
    return Selection.parse(spec.selection) == RANDOM


def _named_scoring(data: TaskData, record: RunRecord) -> ScoreSet:
    """The scores that a run says it was selected by."""
    edition, details = record.spec.edition, record.details
    predictor, key = details.get("predictor"), str(details.get("scores_fingerprint") or "")
    origin = data.record.origin if data.record and data.record.edition == edition else None
    if origin and predictor in (None, origin.predictor):
        return ScoreSet(edition, origin.predictor, active=True)
    name = None if predictor is None else str(predictor)
    return ScoreSet(edition, name, key[:8], aside=edition == "local" and name is not None)


def _stored_fingerprint(data: TaskData, selection: str, k: int) -> str | None:
    """The active split's fingerprint at k rows per label, if the workspace's files can tell."""
    split = data.record.splits.get(selection) if data.record else None
    if split and k == split.k:
        return split.fingerprint
    if not (split and data.task and k < split.k and selection in data.splits):
        return None
    rows = data.splits[selection]
    count = int((rank_within_label(groups_of(data.task, rows)) < k).sum())
    digests = row_digests(data.task, rows.select(range(count)))
    return fingerprint(digests, np.array(split.rows[:count]))
