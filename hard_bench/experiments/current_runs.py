"""Which of a workspace's stored runs still count, and why the others do not.

A run counts if some stored scores would select its rows again. The report and the leaderboard both
start from here.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from hard_bench.errors import HardBenchError
from hard_bench.experiments.task_data import TaskData, read_task
from hard_bench.experiments.trials import make_trial
from hard_bench.kinds import groups_of
from hard_bench.progress import progress
from hard_bench.records.runs import DEV, HARNESS, Run, RunRecord, RunSpec, superseded
from hard_bench.records.scores import Scores
from hard_bench.records.workspace import PREVIOUS, Workspace
from hard_bench.results.frame import Comparison, Evaluation, compare, evaluations_of
from hard_bench.results.methods import ScoreSet, task_order
from hard_bench.selection import RANDOM, Evidence, Selection
from hard_bench.selection.per_label import rank_within_label
from hard_bench.sources import Source
from hard_bench.sources.fingerprint import fingerprint, row_digests
from hard_bench.splits.plan import gather_evidence
from hard_bench.splits.tasks import find_tasks

_REPLACED = "Its split or test set has since been replaced."
_SUPERSEDED = "It may come from earlier code of its method. Call experiment on it again."


@dataclass(frozen=True)
class CurrentRuns:
    """Some tasks of a workspace, with their runs that count."""

    tasks: list[TaskData]
    comparisons: list[Comparison]
    # The reason for each run that does not count, by the run's name.
    left_out: dict[str, str]


@dataclass(frozen=True, eq=False)
class StoredRun:
    """A run's header. Its predictions can be gigabytes, and are read only when they are needed."""

    folder: Path
    record: RunRecord

    @property
    def spec(self) -> RunSpec:
        return self.record.spec

    @property
    def is_random(self) -> bool:
        return Selection.parse(self.spec.selection) == RANDOM


def current_runs(
    workspace: Workspace, asked: Sequence[str] = (), every_source: bool = False
) -> CurrentRuns:
    """Reads the tasks that were asked for, or else all. Runs on a dev set are for tuning alone.

    A task's source is opened only to check its runs, unless `every_source` is set.
    """
    left_out: dict[str, str] = {}
    runs = _headers(workspace, left_out)
    names = _task_names(workspace, asked, {*workspace.task_names(), *runs})
    tasks, evaluations = [], list[Evaluation]()
    for name in progress("Reading runs", names, unit="task"):
        tasks.append(data := read_task(workspace, name, every_source or name in runs))
        evaluations += _evaluations(workspace, data, runs.get(name, []), left_out)
    return CurrentRuns(tasks, _without_lone_repeats(compare(evaluations)), left_out)


def _headers(workspace: Workspace, left_out: dict[str, str]) -> dict[str, list[StoredRun]]:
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
            found.append(StoredRun(folder, record))
    left_out |= dict.fromkeys(superseded(run.record for run in found), _SUPERSEDED)
    runs = defaultdict(list)
    for run in found:
        if run.folder.name not in left_out:
            runs[run.spec.task].append(run)
    return runs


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
    workspace: Workspace, data: TaskData, runs: Sequence[StoredRun], left_out: dict[str, str]
) -> Iterator[Evaluation]:
    by_scores = _sort_by_scores(workspace, data, runs) if runs else {}
    left_out |= {run.folder.name: _REPLACED for run in set(runs).difference(*by_scores.values())}
    for scoring, own in by_scores.items():
        for run in own:
            try:
                yield from evaluations_of(Run.read(run.folder), scoring, data.task)
            except HardBenchError as error:
                left_out[run.folder.name] = str(error)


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


def _sort_by_scores(
    workspace: Workspace, data: TaskData, runs: Sequence[StoredRun]
) -> dict[ScoreSet, list[StoredRun]]:
    """Sorts a task's runs by the scores that selected their rows, leaving out outdated ones.

    A random run serves every set of scores that would have drawn its rows.
    """
    tests = (
        {name: test.fingerprint for name, test in data.record.tests.items()} if data.record else {}
    )
    runs = [r for r in runs if all(tests.get(n, got) == got for n, got in r.spec.tests.items())]
    found: dict[ScoreSet, list[StoredRun]] = {}
    checked = set()
    if data.source:
        try:
            found = dict(_by_recomputing(workspace, data, data.source, runs))
            checked = {scoring.edition for scoring in found}
        except HardBenchError as error:
            data.notes.append(f"Runs are checked only against the stored splits. {error}")
    return found | _by_headers(data, [run for run in runs if run.spec.edition not in checked])


def _by_recomputing(
    workspace: Workspace, data: TaskData, source: Source, runs: Sequence[StoredRun]
) -> Iterator[tuple[ScoreSet, list[StoredRun]]]:
    evidence = gather_evidence(workspace, source, {Selection.of_run(run.spec) for run in runs})
    active = data.record.edition if data.record else None
    previous = workspace.scores_path(data.name, PREVIOUS)
    paths = set(previous.parent.glob("[!.]*.parquet")) - {previous}
    placed: set[StoredRun] = set()
    for path in sorted(paths, key=lambda path: (path.stem != active, path.stem)):
        scores = Scores.read(path)
        origin = scores.origin
        if origin.source_fingerprint != source.fingerprint:
            continue
        unplaced = [run for run in runs if run not in placed]
        own = _made_from(source, scores, evidence, unplaced)
        placed |= {run for run in own if not run.is_random}
        aside = path.stem != origin.edition
        key = scores.fingerprint[:8]
        yield ScoreSet(origin.edition, origin.predictor, key, aside, path.stem == active), own


def _made_from(
    source: Source, scores: Scores, evidence: Evidence, runs: Sequence[StoredRun]
) -> list[StoredRun]:
    """The runs whose rows these scores would select again."""

    @cache
    def expected(split: str, k: int, seed: int) -> str | None:
        try:
            trial = make_trial(source, scores, Selection.parse(split), k, seed, evidence)
        except HardBenchError:
            return None
        return trial.spec("", "", {}).split_fingerprint

    return [
        run
        for run in runs
        if run.spec.edition == scores.origin.edition
        and run.spec.split_fingerprint == expected(*_rows_key(run.spec))
    ]


def _rows_key(spec: RunSpec) -> tuple[str, int, int]:
    """The split, k and draw that decide a run's rows. The harness always reads a config."""
    if spec.method == HARNESS:
        return spec.selection, spec.k, 0
    selection = Selection.of_run(spec)
    return str(selection), spec.k, (spec.seed or 0) if selection.rule.is_drawn else 0


def _by_headers(data: TaskData, runs: Sequence[StoredRun]) -> dict[ScoreSet, list[StoredRun]]:
    stored_split = cache(lambda split, k: _stored_fingerprint(data, split, k))
    scorings = {run: _named_scoring(data, run) for run in runs}
    hard = [scorings[run] for run in runs if not run.is_random]
    wanted: dict[tuple[ScoreSet, tuple[str, int, int]], str] = {}
    found = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.record.date, reverse=True):
        split, k, draw = key = _rows_key(run.spec)
        shared = [s for s in hard if s.edition == run.spec.edition and run.is_random]
        for scoring in dict.fromkeys([scorings[run], *shared]):
            known = stored_split(split, k) if scoring.active and not draw else None
            own = run.spec.split_fingerprint
            if own == wanted.setdefault((scoring, key), known or own):
                found[scoring].append(run)
    return dict(sorted(found.items(), key=lambda item: not item[0].active))


def _named_scoring(data: TaskData, run: StoredRun) -> ScoreSet:
    edition, details = run.spec.edition, run.record.details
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
