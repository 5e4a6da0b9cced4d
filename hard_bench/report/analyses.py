"""Each analysis of one method's runs, with its table and its plot.

An entry of `ANALYSES` is a section of the page, a part in the JSON and a set of exported files.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from hard_bench.kinds import kind_of
from hard_bench.perturbations import PERTURBATIONS, for_task
from hard_bench.records.runs import PerturbationKind, RunRecord
from hard_bench.report.breakdown import slices, worse_examples
from hard_bench.report.commands import USUAL_SEEDS, Further
from hard_bench.report.parts import UNTRAINED, Part, does_not_apply, not_measured
from hard_bench.report.result import Result
from hard_bench.results.confidence import calibration, selective_accuracy
from hard_bench.results.estimates import Compared, Estimate, Outcomes, Unit, mean_of
from hard_bench.results.plots import Plot, Point
from hard_bench.results.splits import split_results
from hard_bench.results.tables import Cell, Number
from hard_bench.results.variations import prompt_spread, variants_tried, worst_case
from hard_bench.selection import Selection

_USUAL_SHOTS, _USUAL_DEMONSTRATIONS = (16, 32, 100), (2, 4, 8)
BOTH_SIDES = "Run both a hard split and the random one, to get a gap."
_ACCURACY = "Test accuracy (%)"
_COST = Unit(bounds=(0, float("inf")))


@dataclass(frozen=True)
class Analysis:
    title: str
    measure: Callable[[Result], Part]
    # How to read its section.
    how: str
    # What a part's `harms` are, as in "hard examples did not raise calibration error".
    harm: str = ""
    needs_accuracy: bool = True

    def of(self, result: Result) -> Part:
        if self.needs_accuracy and result.lead.setting.chance is None:
            return does_not_apply("A completion is neither right nor wrong.")
        return self.measure(result)


def _gap(result: Result) -> Part:
    lead = result.lead
    if not lead.depends_on_split:
        return UNTRAINED
    if not lead.has_gap:
        return result.missing(BOTH_SIDES, Further())
    if all(each.gap is None or each.gap.has_interval for each in split_results([lead])):
        return Part()
    reason = "Run more seeds, since one does not show how much another would differ."
    return Part(rest=result.missing(reason, Further(seeds=USUAL_SEEDS)))


def _curve(result: Result) -> Part:
    steps, is_prompted = result.steps, result.lead.method.is_prompted
    if not result.lead.method.learns:
        return UNTRAINED
    if len(steps) == 1:
        usual = _USUAL_DEMONSTRATIONS if is_prompted else _USUAL_SHOTS
        most = result.data.record.k if result.data.record else max(usual)
        fitting = [each for each in usual if each <= most] or [max(most // 2, 1), most, 2 * most]
        others = [each for each in dict.fromkeys(fitting) if each != result.shots]
        return result.missing("A curve needs a second size.", Further(others or [2 * result.shots]))
    series: dict[str, list[Point]] = {}
    for shots, step in steps.items():
        for each in split_results([step]):
            series.setdefault(each.selection.title, []).append((shots, each.mean))
    chance = result.lead.setting.chance
    plot = Plot(
        f"{result.title}, {result.lead.name}",
        "Demonstrations" if is_prompted else "Training rows per label",
        "Test loss" if chance is None else _ACCURACY,
        series,
        ticks=list(steps),
        logarithmic=min(steps) > 0,
        guide=[(at, Estimate(chance)) for at in (min(steps), max(steps))] if chance else (),
        guide_name="chance",
    )
    epochs = [str(step.method.facts.get("epochs")) for step in steps.values()]
    notes = [f"{result.subject}: epochs {' → '.join(epochs)}."] if len(set(epochs)) > 1 else []
    lone = [each for each in steps.values() if each is not result.lead and not each.has_gap]
    rest = None
    if lone:
        reason = f"At {lone[0].setting.shots} shots, one side is missing."
        rest = result.missing(reason, Further(), lone[0])
    return Part(plots=[plot], notes=notes, rest=rest)


def _without_confidence(result: Result) -> Part | None:
    lead = result.lead
    if not lead.records[0].spec.has_confidence:
        return does_not_apply("The model wrote its answers, and gave no confidence.")
    if lead.method.kind.is_own and (lead.frame.confidence == 1).all():
        return not_measured("The method gave no confidence. Have it return probabilities.")
    return None


def _calibration(result: Result) -> Part:
    if lacking := _without_confidence(result):
        return lacking
    errors, bins = calibration(result.lead)
    rows = {split: {"calibration error": error} for split, error in errors.items()}
    series = {split.title: _points(own) for split, own in bins.items()}
    diagonal = _points([(at, at) for at in (result.lead.setting.chance or 0, 1)])
    axes = "Confidence (%)", _ACCURACY
    plot = Plot(result.plot_title, *axes, series, guide=diagonal, guide_name="calibrated")
    harms = _harms(errors, more_is_worse=True)
    return Part([result.by_split("calibration", rows)], [plot], harms=harms)


def _selective(result: Result) -> Part:
    if lacking := _without_confidence(result):
        return lacking
    tops, areas, curves = selective_accuracy(result.lead)
    rows = {split: {"surest tenth": tops[split], "mean height": areas[split]} for split in tops}
    series = {split.title: _points(own) for split, own in curves.items()}
    axes = "Rows answered, the surest first (%)", "Accuracy on them (%)"
    plot = Plot(result.plot_title, *axes, series, markers=False)
    return Part([result.by_split("selective", rows)], [plot], harms=_harms(tops))


def _points(shares: Iterable[tuple[float, float]]) -> list[Point]:
    return [(100 * across, Estimate(up)) for across, up in shares]


def _worst_case(kind: PerturbationKind, result: Result) -> Part:
    if task := result.data.task:
        if all(each.kind != kind for each in for_task(task).values()):
            return does_not_apply(f"There is no such change for {kind_of(task).plural}.")
        if result.lead.method.is_prompted and not kind_of(task).can_be_prompted:
            return does_not_apply(f"The harness changes no {kind_of(task).plural}.")
    missing = result.missing("It needs predictions on changed rows.", Further(perturb=True))
    # The size that the page leads with, or else the largest that has changed rows.
    tried = [shots for shots, step in result.steps.items() if variants_tried(step, kind)]
    if not tried:
        return missing
    shots = result.shots if result.shots in tried else max(tried)
    step = result.steps[shots]
    found = worst_case(step, kind)
    is_whole = all(
        split in found and (found[split].seeds == len(runs) or not step.method.varies_with_seed)
        for split, runs in step.runs.items()
    )
    rows = {}
    for split, own in found.items():
        row = {"unchanged": Number(own.original), "worst case": own.accuracy}
        rows[split] = {**row, "points lost": own.drop, **{e.name: e.drop for e in own.variants}}
    names = [name for name in variants_tried(step, kind) if name in PERTURBATIONS]
    notes = [f"{name}: {PERTURBATIONS[name].summary}." for name in names]
    if "dialect" in names:
        notes.append("Speakers have not validated the dialect rules.")
    return Part(
        [result.by_split(kind, rows, shots)],
        notes=notes,
        # The worst case falls with plain accuracy, so alone it says nothing of the changes.
        harms=_harms({split: own.drop for split, own in found.items()}, more_is_worse=True),
        rest=None if is_whole else missing,
    )


def _efficiency(result: Result) -> Part:
    """Each split's costs, over those of its runs that used the commonest hardware."""

    def hardware(record: RunRecord) -> str:
        return str(record.details.get("hardware", ""))

    counts = Counter(map(hardware, result.lead.records))
    rows = {}
    for each in split_results([result.lead]):
        chosen = max(map(hardware, each.records), key=lambda name: (counts[name], name))
        rows[each.selection] = _costs([r for r in each.records if hardware(r) == chosen])
        rows[each.selection]["hardware"] = chosen or None
    if not any(any(row.values()) for row in rows.values()):
        return not_measured("These runs recorded no costs.")
    return Part([result.by_split("efficiency", rows)])


def _costs(records: Sequence[RunRecord]) -> dict[str, Cell]:
    def mean(recorded: Iterable[object], scale: float = 1) -> Estimate | None:
        # The harness writes -1 for a number of parameters that it could not count.
        values = [each * scale for each in recorded if isinstance(each, int | float) and each >= 0]
        return mean_of(Outcomes.fixed(values, _COST)) if values else None

    costs = [cost for record in records if (cost := record.own_cost)]
    parameters = mean(record.details.get("parameters") for record in records)
    return {
        "seconds to train": mean(cost.seconds for cost in costs),
        "rows trained per second": mean(cost.rows_per_second for cost in costs),
        "rows tested per second": mean(cost.test_rows_per_second for cost in costs),
        "peak MB": mean((cost.peak_memory_bytes for cost in costs), 1e-6),
        "prompt characters": mean(record.details.get("prompt_characters") for record in records),
        "parameters": parameters and round(parameters.value),
    }


def _prompts(result: Result) -> Part:
    lead, task = result.lead, result.data.task
    if not lead.method.is_prompted:
        return does_not_apply("The model was trained, and saw no prompt.")
    spread = prompt_spread(result.wordings[result.shots])
    found = spread.selections
    lacking = []
    # A task that was made from the harness's own has that task's one prompt.
    if (not task or kind_of(task).has_classes) and not any(e.over_wordings for e in found.values()):
        other = Further(wording=1 if lead.setting.wording > 1 else 2)
        lacking.append(result.missing("It needs a second wording.", other))
    if not any(each.over_seeds for each in found.values()):
        lacking.append(result.missing("It needs a second seed.", Further(seeds=2)))
    if len(lacking) == 2:
        commands = " && ".join(str(each.command) for each in lacking)
        return not_measured("It needs a second wording, or a second seed.", commands)
    rows, series = {}, {}
    for split, own in found.items():
        rows[split] = {
            "deviation over wordings": own.over_wordings and Number(own.over_wordings.deviation),
            "deviation over seeds": own.over_seeds and Number(own.over_seeds.deviation),
            "mean gap": own.gap,
        }
        series[split.title] = [
            (spread.wordings.index(run.wording), Estimate(run.accuracy)) for run in own.accuracies
        ]
    plot = Plot(result.plot_title, f"{_ACCURACY} of each seed", "Wording", series, spread.wordings)
    return Part([result.by_split("prompts", rows)], [plot], rest=next(iter(lacking), None))


def _harms(figures: Mapping[Selection, Compared], more_is_worse: bool = False) -> list[Estimate]:
    gaps = [each.gap for split, each in figures.items() if split.is_hard and each.gap]
    return [-gap if more_is_worse else gap for gap in gaps]


_WORST_CASE = (
    "In the worst case, a test row counts only if it is right as it stands and after every change. "
    "The last columns give the net points that each change alone costs on the rows that it touched."
)
ANALYSES = {
    "gap": Analysis(
        "The gap",
        _gap,
        "Right of zero, a method did worse with the hard rows than with as many random ones.",
        needs_accuracy=False,
    ),
    "curve": Analysis(
        "As the training set grows",
        _curve,
        "The gap is the space between random and a hard split.",
        needs_accuracy=False,
    ),
    "calibration": Analysis(
        "Calibration",
        _calibration,
        "Each dot is a tenth of the test rows. Below the diagonal the model is too sure, and the "
        "error is the mean distance from it.",
        harm="raise calibration error",
    ),
    "selective": Analysis(
        "Selective accuracy",
        _selective,
        "A line that falls means that the model knows when it is right.",
        harm="lower accuracy on the surest tenth of the rows",
    ),
    "robustness": Analysis(
        "Robustness", partial(_worst_case, "robustness"), _WORST_CASE, "raise the points lost"
    ),
    "fairness": Analysis(
        "Fairness", partial(_worst_case, "fairness"), _WORST_CASE, "raise the points lost"
    ),
    "efficiency": Analysis(
        "Efficiency",
        _efficiency,
        "Times are by the clock, as means over the seeds, so they compare only on the same idle "
        "hardware.",
        needs_accuracy=False,
    ),
    "prompts": Analysis(
        "Prompt spread",
        _prompts,
        "Each dot is the accuracy with one wording and one seed of demonstrations. A gap means "
        "little if the dots of random and hard mingle.",
    ),
    "slices": Analysis(
        "Slices",
        slices,
        "Each row is a part of the test set, with each split's accuracy there. Of more than ten "
        "labels, those that suffer most are shown, with intervals that allow for that choice.",
    ),
    "examples": Analysis(
        "Worse examples",
        worse_examples,
        "A test row is flagged when enough seeds get it right after random rows and wrong after "
        "hard ones. What is left beyond noise is a rough lower bound. Read it beside the share "
        "that gets better, since any one training set helps some rows and harms others.",
    ),
}
