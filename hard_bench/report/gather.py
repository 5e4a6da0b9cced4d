"""From a workspace to the report: its figures as JSON, and the chapters of its page."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import hard_bench
from hard_bench.errors import HardBenchError
from hard_bench.experiments.current_runs import current_runs
from hard_bench.experiments.task_data import TaskData
from hard_bench.kinds import kind_of
from hard_bench.progress import counted, progress
from hard_bench.records.profiles import profile_paths
from hard_bench.report.analyses import ANALYSES, BOTH_SIDES
from hard_bench.report.answer import Answer, Tally
from hard_bench.report.hard_set import NO_TEST_SET, hard_set
from hard_bench.report.parts import (
    DOES_NOT_APPLY,
    MEASURED,
    Chapter,
    Part,
    Section,
    does_not_apply,
    not_measured,
)
from hard_bench.report.result import ReportRequest, Result, results_of
from hard_bench.report.studies import profile_sections, rounds_section, study_figures
from hard_bench.results.estimates import CONFIDENCE, RATIO, Estimate
from hard_bench.results.frame import Comparison
from hard_bench.results.method_table import MethodTable
from hard_bench.results.methods import title_settings
from hard_bench.results.plots import MOST_ROWS, Plot, Point
from hard_bench.results.splits import samplings_table, split_results, splits_table
from hard_bench.results.tables import Json, Marked, Number, Table, as_json

FORMAT_VERSION = 1

# For each result, its part of each analysis.
_Parts = Mapping[Result, Mapping[str, Part]]


@dataclass(frozen=True)
class Report:
    figures: Json
    answer: Answer
    chapters: list[Chapter]
    # A data URL for each image that is shown, by its `picture`.
    pictures: dict[str, str]


def gather(request: ReportRequest) -> Report:
    """Computes every figure of the report from a workspace's stored records."""
    commands, workspace = request.commands, request.commands.workspace
    current = current_runs(workspace, request.tasks, every_source=bool(request.columns))
    if not (current.tasks or profile_paths(workspace)):
        raise HardBenchError(
            f"{workspace.root} holds no splits and no runs. Name another workspace with --home, "
            f"or make some with `train` or with: {workspace.command('demo')}"
        )
    _require_shots(request.shots, current.comparisons)
    _require_columns(request.columns, current.tasks)
    results = [r for data in current.tasks for r in results_of(data, current.comparisons, request)]
    shown = current.comparisons
    if request.shots is not None:
        shown = [each for each in shown if each.setting.shots in (request.shots, None)]
    methods = MethodTable(shown, commands.learnable, request.baseline)
    # This refuses an unknown baseline before the slow part.
    table_of_methods = as_json(methods)
    parts = {
        result: {name: analysis.of(result) for name, analysis in ANALYSES.items()}
        for result in progress("Analysing", results, unit="method")
    }
    tasks, hard_sets, rounds = [], [], []
    for data in current.tasks:
        task = _task(data, parts, request)
        hard_sets.append(hard_set(data, request))
        _, task["hard_set"] = hard_sets[-1].parts[0]
        section = rounds_section(data, commands)
        task["rounds"] = section and study_figures(section)
        if section:
            rounds.append(section)
        tasks.append(task)
    profiles = profile_sections(workspace, current.tasks, only_these=bool(request.tasks))
    others = {}
    for name, sections in (("rounds of hard rows", rounds), ("abilities", profiles)):
        if findings := [f"{each.title}: {each.finding}" for each in sections if each.finding]:
            others[name] = " ".join(findings)
    gap_parts = [own["gap"] for own in parts.values()] or [task["runs"] for task in tasks]
    answer = Answer(methods, commands, gap_parts, others)
    figures = {
        "format_version": FORMAT_VERSION,
        "version": hard_bench.__version__,
        "confidence": CONFIDENCE,
        "answer": answer,
        "methods": table_of_methods,
        "tasks": tasks,
        "profiles": [study_figures(section) for section in profiles],
        "left_out": [{"run": run, "reason": why} for run, why in sorted(current.left_out.items())],
    }
    chapters = [
        *_chapters_of_runs(methods, parts, tasks),
        Chapter("rounds", "Does hardness last over rounds?", rounds),
        Chapter("profiles", "Which abilities does a task draw on?", profiles),
        Chapter("hard-sets", "What is in the hard set", hard_sets),
    ]
    pictures = {key: url for data in current.tasks for key, url in data.pictures.items()}
    return Report(as_json(figures), answer, [each for each in chapters if each.sections], pictures)


def _require_shots(asked: int | None, comparisons: Sequence[Comparison]) -> None:
    held = sorted({each.setting.shots for each in comparisons if each.setting.shots is not None})
    if asked is not None and asked not in held:
        others = f"Choose from: {', '.join(map(str, held))}." if held else "Leave out --shots."
        raise HardBenchError(f"There is no run with {asked} shots. {others}")


def _require_columns(asked: Sequence[str], tasks: Sequence[TaskData]) -> None:
    if absent := [name for name in asked if not any(data.column_named(name) for data in tasks)]:
        held = list(dict.fromkeys(column for data in tasks for column in data.other_columns))
        others = f"Choose from: {', '.join(held)}." if held else "Leave out --slice."
        raise HardBenchError(f"No test set has a further column {absent[0]!r}. {others}")


def _task(data: TaskData, parts: _Parts, request: ReportRequest) -> Json:
    own = {result: found for result, found in parts.items() if result.data is data}
    model = kind_of(data.task).example_model if data.task else "bert"
    train = request.commands.plain("train", data.name, "--model", model)
    runs = Part() if own else not_measured(BOTH_SIDES, train)
    if not own and data.task and not data.task.tests:
        runs = does_not_apply(NO_TEST_SET)
    coverage = {}
    for name in ANALYSES if own else ():
        counts = Counter(found[name].status for found in own.values())
        coverage[name] = {"measured": counts[MEASURED], "of": len(own) - counts[DOES_NOT_APPLY]}
    return {
        "name": data.name,
        "title": data.title,
        "notes": data.notes,
        "runs": runs,
        "results": [result.to_dict() | {"parts": found} for result, found in own.items()],
        "coverage": coverage,
    }


def _chapters_of_runs(methods: MethodTable, parts: _Parts, tasks: Sequence[Json]) -> list[Chapter]:
    trained = [own for result, own in parts.items() if result.lead.setting.has_training_rows]
    sections = {}
    for name, analysis in ANALYSES.items():
        own = [(r.subject, found[name]) for r, found in parts.items()]
        own = [(subject, part) for subject, part in own if part.status != DOES_NOT_APPLY]
        harms = [harm for found in trained for harm in found[name].harms]
        finding = Tally.of(harms).finding(analysis.harm)
        if lacking := sum(part.status != MEASURED for _, part in own):
            finding += f" Not measured for {lacking} of {counted(len(own), 'method')}."
        if own or (name == "gap" and tasks):
            is_open = name == "gap" or (name == "curve" and lacking < len(own))
            if name == "gap":
                own.append(("", _gap_plots(methods.comparisons)))
                own += [(task["title"], task["runs"]) for task in tasks]
            sections[name] = Section(name, analysis.title, analysis.how, own, finding, is_open)
    opening = [sections.pop(name) for name in ("gap", "curve") if name in sections]
    if methods.comparisons:
        opening = [*_method_sections(methods), *opening, _splits_section(methods.comparisons)]
    note = (
        "Each measure is at one number of shots. A figure in bold differs from the random split's "
        "beyond noise."
    )
    return [
        Chapter("answer", "", opening),
        Chapter("views", "More than accuracy", [*sections.values()], note),
    ]


def _method_sections(methods: MethodTable) -> Iterator[Section]:
    part = Part([methods.table()])
    yield Section("methods", "Methods by tasks", "", [("", part)], is_open=True)
    rows = [
        {
            "task": check.title,
            "split": check.split,
            "τ": None if check.tau is None else Marked(Number(check.tau, RATIO), check.is_inverted),
            "within noise": "yes" if check.is_within_noise else None,
            "below chance": ", ".join(each.model for each in check.below_chance) or "none",
        }
        for check in methods.rankings
        if check.tau is not None or check.is_misleading
    ]
    how = (
        "Kendall's τ compares the methods' order on a hard split with their order on the random "
        "one: 1 is the same order, and −1 the reverse. It needs three methods."
    )
    if rows:
        title, part = "Can these splits rank the methods?", Part([Table("rankings", rows)])
        yield Section("rankings", title, how, [("", part)], is_open=len(rows) <= 4)


def _splits_section(comparisons: Sequence[Comparison]) -> Section:
    sampled = samplings_table([each for each in comparisons if each.samplings])
    part = Part([splits_table(split_results(comparisons)), sampled])
    how = "Each row is one split at one size, as `train` and `compare` print it."
    return Section("splits", "All accuracies and gaps", how, [("", part)])


def _gap_plots(comparisons: Sequence[Comparison]) -> Part:
    """For each task and test set, every method's gaps."""
    with_gaps = [each for each in comparisons if each.has_gap and each.depends_on_split]
    titles = title_settings([each.setting for each in with_gaps], with_shots=False)
    plots = []
    for title in dict.fromkeys(titles.values()):
        own = [each for each in with_gaps if titles[each.setting] == title]
        setting = own[0].setting
        across = "Accuracy from random minus from hard rows (points)"
        if not setting.unit.higher_is_better:
            across = "Test loss from hard minus from random rows"
        subject = " ".join([setting.task, *setting.marks])
        for start in range(0, len(own), MOST_ROWS):
            rows, series = list[str](), dict[str, list[Point]]()
            for comparison in own[start : start + MOST_ROWS]:
                for each in split_results([comparison]):
                    if each.gap:
                        series.setdefault(each.selection.title, []).append((len(rows), each.gap))
                rows.append(f"{comparison.name}, {counted(comparison.setting.shots or 0, 'shot')}")
            zero = [(0, Estimate(0))]
            plots.append(Plot(title, across, "Method", series, rows, guide=zero, subject=subject))
    return Part(plots=plots)
