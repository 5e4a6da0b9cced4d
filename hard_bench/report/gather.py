"""From a workspace to the report's figures, as plain data."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import hard_bench
from hard_bench.catalog import TASKS
from hard_bench.errors import HardBenchError
from hard_bench.experiments.current_runs import ScoreSet, StoredRun, sort_by_scores, stored_headers
from hard_bench.experiments.losses import LOSS_NOTE, loss_cells, tabulate_losses
from hard_bench.experiments.series import Series, distinctions, sort_into_series
from hard_bench.experiments.task_data import Json, TaskData, read_task
from hard_bench.kinds import kind_of
from hard_bench.progress import progress
from hard_bench.records.profiles import profile_paths
from hard_bench.records.rounds import stored_rounds
from hard_bench.records.runs import LOSS, ORIGINAL, Run
from hard_bench.records.tables import column_values
from hard_bench.records.workspace import Workspace
from hard_bench.report.answer import answer
from hard_bench.report.commands import Commands
from hard_bench.report.hard_set import Toxicity, hard_set
from hard_bench.report.profiles import profiles_part, profiles_verdict
from hard_bench.report.result import ComparisonAtShots, Result
from hard_bench.report.status import DOES_NOT_APPLY, MEASURED, measured, not_measured
from hard_bench.rounds.findings import summarize_rounds
from hard_bench.rounds.summary_text import rounds_dict
from hard_bench.rounds.written import writing_figures
from hard_bench.selection import FULL
from hard_bench.splits.rounds import basis_of
from hard_bench.splits.tasks import find_tasks
from hard_bench.stats.comparison import compare_runs, shots_of
from hard_bench.stats.gap import CONFIDENCE
from hard_bench.tables.from_runs import RunAnswers, answers_of, method_table
from hard_bench.tables.methods import MethodTable

FORMAT_VERSION = 1
REPLACED = "Its split or test set has since been replaced."


@dataclass(frozen=True)
class ReportRequest:
    """What the user asked the report to show."""

    # Empty stands for all.
    tasks: Sequence[str] = ()
    # The k to lead with, for each model that has it.
    shots: int | None = None
    # Further columns of the test set to slice by.
    columns: Sequence[str] = ()
    toxicity: Toxicity | None = None
    commands: Commands = field(default_factory=Commands)
    # The method that the others are compared with.
    baseline: str | None = None


@dataclass(frozen=True)
class Report:
    """The report's figures as JSON data, with what else the page and the exports need."""

    figures: Json
    pictures: dict[str, str]
    table: MethodTable
    request: ReportRequest


def gather(workspace: Workspace, request: ReportRequest) -> Report:
    """Computes every figure of the report from a workspace's stored records."""
    left_out: dict[str, str] = {}
    runs = stored_headers(workspace, left_out)
    names = _task_names(workspace, request.tasks, runs)
    _require_shots(request.shots, [run for name in names for run in runs[name]])
    tasks = []
    answers: list[RunAnswers] = []
    pictures: dict[str, str] = {}
    scores: dict[str, str | None] = {}
    for name in progress("Reporting", names, unit="task"):
        data = read_task(workspace, name, with_source=bool(runs[name] or request.columns))
        by_loss = [run for run in runs[name] if run.record.metric == LOSS]
        others = [run for run in runs[name] if run.record.metric != LOSS]
        results, own_answers = _results(workspace, data, others, request, left_out)
        losses = _losses(workspace, data, by_loss, left_out) if by_loss else []
        tasks.append(_task(workspace, data, results, losses, request))
        answers += own_answers
        pictures |= data.pictures
        scores[name] = data.record.scores_fingerprint if data.record else None
    _require_columns(request.columns, tasks)
    table = method_table(answers, request.baseline)
    for result in (result for task in tasks for result in task["results"]):
        (lead,) = (step for step in result["curve"] if step["shots"] == result["shots"])
        result["name"] = table.row_names[next(iter(lead["selections"].values()))["runs"][0]]
    profiles = profiles_part(workspace, names if request.tasks else (), scores)
    verdicts = {"rounds": rounds_verdicts(tasks), "impacts": profiles_verdict(profiles)}
    figures = {
        "format_version": FORMAT_VERSION,
        "version": hard_bench.__version__,
        "confidence": CONFIDENCE,
        "answer": answer(tasks, table, request.commands) | verdicts,
        "methods": table.to_dict(),
        "tasks": tasks,
        "profiles": profiles,
        "left_out": [{"run": run, "reason": reason} for run, reason in sorted(left_out.items())],
    }
    return Report(figures, pictures, table, request)


def _task_names(
    workspace: Workspace, asked: Sequence[str], runs: dict[str, list[StoredRun]]
) -> list[str]:
    held, order = {*workspace.task_names(), *runs}, list(TASKS)
    if not held and (asked or not profile_paths(workspace)):
        raise HardBenchError(
            f"{workspace.root} holds no splits and no runs. Make some with `hard-bench demo` or "
            "`hard-bench train`, or name another workspace with --home."
        )
    wanted = set() if asked else held
    for name in asked:
        found = {name} if name in held else {task.name for task in find_tasks(workspace, [name])}
        if not found & held:
            raise HardBenchError(
                f"{workspace.root} holds nothing of {name}. It has: {', '.join(sorted(held))}."
            )
        wanted |= found & held
    return sorted(wanted, key=lambda name: (order.index(name) if name in TASKS else -1, name))


def _require_shots(asked: int | None, runs: Sequence[StoredRun]) -> None:
    held = sorted({shots_of(run.spec) for run in runs if run.spec.selection != FULL})
    if asked is not None and asked not in held:
        others = f"Choose from: {', '.join(map(str, held))}." if held else "Leave out --shots."
        raise HardBenchError(f"There is no run with {asked} shots. {others}")


def _require_columns(asked: Sequence[str], tasks: Sequence[Json]) -> None:
    held = list(dict.fromkeys(column for task in tasks for column in task["columns"]))
    if absent := [column for column in asked if column not in held]:
        others = f"Choose from: {', '.join(held)}." if held else "Leave out --slice."
        raise HardBenchError(f"No test set has a further column {absent[0]!r}. {others}")


def _current(
    workspace: Workspace, data: TaskData, runs: list[StoredRun], left_out: dict[str, str]
) -> dict[ScoreSet, list[StoredRun]]:
    """The runs that are still current, by their scores. The others go into `left_out`."""
    by_scores = sort_by_scores(workspace, data, runs)
    left_out |= {run.folder.name: REPLACED for run in set(runs).difference(*by_scores.values())}
    return by_scores


def _results(
    workspace: Workspace,
    data: TaskData,
    runs: list[StoredRun],
    request: ReportRequest,
    left_out: dict[str, str],
) -> tuple[list[Json], list[RunAnswers]]:
    """The figures of each model on one task, and its runs' answers for the table of methods."""
    by_scores = _current(workspace, data, runs, left_out)
    # The whole training set is a ceiling in the table, and no point of a curve.
    few_shot = {
        scoring: [run for run in own if run.spec.selection != FULL]
        for scoring, own in by_scores.items()
    }
    origins = Counter((each.edition, each.predictor) for each, own in by_scores.items() if own)

    def predictor(scoring: ScoreSet) -> str | None:
        is_ambiguous = origins[scoring.edition, scoring.predictor] > 1
        return f"{scoring.predictor} ({scoring.key})" if is_ambiguous else scoring.predictor

    results, answers = [], []
    for series in sort_into_series(few_shot):
        for result in _by_test_set(series, data, request, left_out):
            results.append(result.figures(request.columns))
            answers += result.answers(predictor(series.scoring))
    for scoring, own in by_scores.items():
        for run in _read([run for run in own if run.spec.selection == FULL], left_out):
            answers += answers_of(run, predictor(scoring))
    for figures, differs in zip(results, distinctions(results), strict=True):
        figures["differs"] = differs
    return results, answers


def _losses(
    workspace: Workspace, data: TaskData, runs: list[StoredRun], left_out: dict[str, str]
) -> list[Json]:
    """For a task of completions, a table of test losses for each set of scores."""
    by_scores = _current(workspace, data, runs, left_out)
    tables = []
    for scoring, own in by_scores.items():
        if found := tabulate_losses(_read(own, left_out), scoring.predictor):
            columns, cells = loss_cells(found)
            table = {"predictor": scoring.predictor, "columns": columns, "cells": cells}
            tables.append(table | {"splits": [each.to_dict() for each in found], "note": LOSS_NOTE})
    return tables


def _task(
    workspace: Workspace,
    data: TaskData,
    results: list[Json],
    losses: list[Json],
    request: ReportRequest,
) -> Json:
    model = kind_of(data.task).example_model if data.task else "bert"
    command = request.commands.plain("train", data.name, "--model", model)
    return {
        "name": data.name,
        "title": data.task.title if data.task else data.name,
        "notes": data.notes,
        "columns": data.other_columns,
        "more_slices": _more_slices(data, request) if results else None,
        "runs": measured()
        if results or losses
        else not_measured("It has no current runs.", command),
        "results": results,
        "losses": losses,
        "coverage": _coverage(results),
        "hard_set": hard_set(workspace, data, request.commands, request.toxicity),
        "rounds": rounds_part(workspace, data, request.commands),
    }


def _more_slices(data: TaskData, request: ReportRequest) -> Json | None:
    """Points out columns of a user's own data that the test set could be sliced by."""

    def groups_rows(column: str) -> bool:
        """An id gives nearly every row a value of its own."""
        test = data.test_with(data.task.test_splits[0], column) if data.task else None
        values = list(map(str, column_values(test, column))) if test else []
        return 1 < len(set(values)) <= len(values) / 2

    others = [] if data.name in TASKS else data.other_columns
    if not (unused := [c for c in others if c not in request.columns and groups_rows(c)]):
        return None
    command = request.commands.report(f"--slice={unused[0]}")
    return not_measured(f"It can also be sliced by: {', '.join(unused)}.", command)


def _read(runs: Sequence[StoredRun], left_out: dict[str, str]) -> Iterator[Run]:
    for run in runs:
        try:
            yield Run.read(run.folder)
        except HardBenchError as error:
            left_out[run.folder.name] = str(error)


def _by_test_set(
    series: Series, data: TaskData, request: ReportRequest, left_out: dict[str, str]
) -> Iterator[Result]:
    read = partial(_read, left_out=left_out)
    by_test: dict[str, dict[int, ComparisonAtShots]] = defaultdict(dict)
    for shots, step in series.steps.items():
        try:
            comparisons, reworded = compare_runs(read(step.runs)), compare_runs(read(step.reworded))
        except HardBenchError as error:
            left_out |= {run.folder.name: str(error) for run in step.runs + step.reworded}
            continue
        sampled = defaultdict(list)
        for run in read(step.samplings):
            for each in comparisons:
                sampled[each.test].append(
                    float(run.predictions[each.test, ORIGINAL].correct.mean())
                )
        for each in comparisons:
            others = [other for other in reworded if other.test == each.test]
            by_test[each.test][shots] = ComparisonAtShots(each, sampled[each.test], others)
    for steps in by_test.values():
        yield Result(data, series.scoring, steps, request.commands, request.shots)


def _coverage(results: Sequence[Json]) -> Json:
    """For each part, how many of the results have it, and how many could."""
    statuses: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        for name, part in result["parts"].items():
            statuses[name][part["status"]] += 1
    return {
        name: {"measured": counts[MEASURED], "of": counts.total() - counts[DOES_NOT_APPLY]}
        for name, counts in statuses.items()
    }


def rounds_part(workspace: Workspace, data: TaskData, commands: Commands) -> Json | None:
    """A task's section on rounds, or None if it has never had any."""
    try:
        if not (data.record and (rounds := stored_rounds(workspace, data.name))):
            return None
        if rounds.basis != basis_of(data.record):
            again = commands.plain("rounds", data.name, "--restart")
            return not_measured("Its rounds were made on other data than it has now.", again)
        writing = writing_figures(workspace, data.record.task)
    except HardBenchError as error:
        return not_measured(str(error))
    return measured(**rounds_dict(summarize_rounds(rounds, writing)))


def rounds_verdicts(tasks: Sequence[Json]) -> dict[str, str]:
    """Under each task's title, the first thing that its rounds show."""
    return {
        task["title"]: findings[0]["headline"]
        for task in tasks
        if (findings := (task["rounds"] or {}).get("findings"))
    }
