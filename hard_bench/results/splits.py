"""The table of splits: each split's figures over its seeds, and its gap to random.

`train`, `experiment`, `compare` and the report all show this table. `SplitResult.figures` gives its
columns in every form: the terminal, HTML, CSV, LaTeX and JSON.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import cast, get_args

import numpy as np

from hard_bench.progress import counted
from hard_bench.records.runs import DEV, PerturbationKind, RunRecord
from hard_bench.results.estimates import (
    NUMBER,
    SHARE,
    Estimate,
    OnTasks,
    Outcomes,
    difference,
    mean_of,
    means_by_seed,
)
from hard_bench.results.frame import Comparison
from hard_bench.results.methods import Setting, title_settings
from hard_bench.results.tables import Cell, Json, Number, Row, Table, as_json
from hard_bench.results.variations import WorstCase, worst_case
from hard_bench.selection import RANDOM, Selection

# The headings of the columns, where they are not the figure's name with spaces.
_TITLES = {
    "filter_gain": "gain from the filter",
    "f1": "F1",
    "matthews_correlation": "Matthews",
    "worst_label_accuracy": "worst label",
    "best_epoch_accuracy": "best epoch (paper's protocol)",
}
# Equal accuracies can differ by this much once one is a mean over seeds.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class SplitResult:
    """One method's runs on one split: a row of the table."""

    comparison: Comparison
    selection: Selection

    @property
    def outcomes(self) -> Outcomes:
        return self.comparison.outcomes(self.selection)

    @cached_property
    def mean(self) -> Estimate:
        return mean_of(self.outcomes)

    @cached_property
    def gap(self) -> Estimate | None:
        return self.comparison.gap(self.selection)

    @property
    def control(self) -> "SplitResult":
        """The other side of its gap, if it has one."""
        return SplitResult(self.comparison, self.selection.control or self.selection)

    @property
    def filter_gain(self) -> Estimate | None:
        """For a filtered split, its accuracy minus the plain split's."""
        comparison, plain = self.comparison, self.selection.unfiltered
        if plain == self.selection or plain not in comparison.runs or not comparison.method.learns:
            return None
        return difference(self.outcomes, comparison.outcomes(plain))

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Each metric's mean over the seeds, after the last epoch."""
        runs = self.comparison.runs[self.selection]
        return {name: fmean(run.metrics[name] for run in runs) for name in runs[0].metrics}

    @property
    def records(self) -> list[RunRecord]:
        return [run.record for run in self.comparison.runs[self.selection] if run.record]

    @property
    def cut_prompts(self) -> int:
        """How many prompts lost demonstrations, in a run of an earlier release."""
        counts = (record.details.get("cut_prompts") for record in self.records)
        return sum(count for count in counts if isinstance(count, int))

    @property
    def epoch_accuracy(self) -> list[list[float]] | None:
        """For each seed, if all were tested after every epoch."""
        curves = [epoch_accuracy(record, self.comparison.setting.test) for record in self.records]
        return cast(list[list[float]], curves) if curves and all(curves) else None

    @cached_property
    def worst_cases(self) -> dict[PerturbationKind, WorstCase]:
        """By kind of perturbation, for those that were tried."""
        found = {kind: worst_case(self.comparison, kind) for kind in get_args(PerturbationKind)}
        split = self.selection
        return {kind: each[split] for kind, each in found.items() if split in each}

    def figures(self) -> dict[str, Cell]:
        """The row's figures, by their names in JSON. None leaves a cell empty."""
        outcome = outcome_name(self.comparison.setting)
        figures: dict[str, Cell] = {
            outcome: Number(self.outcomes.mean, self.outcomes.unit, spread(self.outcomes)),
            "gap": self.gap,
            "exceeds_noise": noise_verdict(self.gap) if self.gap else self._lacking,
            "filter_gain": self.filter_gain,
        }
        for kind, found in self.worst_cases.items():
            figures[f"points_lost_to_{kind}_changes"] = found.drop
        figures |= {name: Number(value) for name, value in self.metrics.items() if name in _TITLES}
        curves = self.epoch_accuracy
        figures["best_epoch_accuracy"] = Number(fmean(map(max, curves))) if curves else None
        return figures

    @property
    def _lacking(self) -> str | None:
        control = self.selection.control
        return f"needs {control}" if control and self.comparison.depends_on_split else None

    def to_dict(self) -> Json:
        comparison, runs = self.comparison, self.comparison.runs[self.selection]
        by_seed = "accuracies" if self.outcomes.unit == SHARE else "losses"
        return {
            **place_of(comparison),
            "split": self.selection.title,
            "learns": comparison.method.learns,
            "seeds": [run.seed for run in runs],
            "runs": [run.name for run in runs],
            "fingerprints": [record.spec.split_fingerprint for record in self.records],
            "rows": self.outcomes.values.shape[1],
            **self.metrics,
            **as_json(self.figures()),
            "exceeds_noise": self.gap and self.gap.exceeds_noise,
            by_seed: self.outcomes.by_seed.tolist(),
            "spread": spread(self.outcomes),
            "low": self.mean.low,
            "high": self.mean.high,
            "cut_prompts": self.cut_prompts,
            "epoch_accuracy": self.epoch_accuracy,
            **{kind: self.worst_cases.get(kind) for kind in get_args(PerturbationKind)},
        }

    def beats_guessing(self, among: int = 1) -> bool:
        """Whether these trained models clearly do better than any answer given blindly.

        Each label counts equally, so that always giving the commonest one is only guessing.
        """
        chance, by_row = self.comparison.setting.chance, self.outcomes.by_row
        if chance is None:
            return True
        labels = self.comparison.table(self.selection, "label").iloc[0]
        _, label, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if np.isclose(len(counts) * chance, 1):
            weighted = (by_row - chance) * len(by_row) / (len(counts) * counts[label])
            return mean_of(Outcomes.fixed(weighted, NUMBER), among).side_of(0) > 0
        return mean_of(Outcomes.fixed(by_row), among).side_of(chance) > 0


@dataclass(frozen=True)
class Placing:
    """Where a method's splits stand among many random ones."""

    count: int
    worst: float
    median: float
    best: float
    # For each split, how many of the random ones did no better than its mean.
    at_or_below: dict[str, int]


def split_results(comparisons: Iterable[Comparison]) -> list[SplitResult]:
    return [SplitResult(each, selection) for each in comparisons for selection in each.runs]


def splits_table(results: Sequence[SplitResult]) -> Table:
    """The table, with a heading for each task and set of scores, and the notes that it needs."""
    titles = title_settings([each.comparison.setting for each in results], with_shots=False)
    rows: list[Row] = []
    for each in results:
        comparison, shots = each.comparison, each.comparison.setting.shots
        row = {
            "task": titles[comparison.setting],
            "method": comparison.name,
            "shots": "all" if shots is None else shots,
            "split": each.selection.title if comparison.depends_on_split else "any",
            "seeds": len(each.outcomes.values),
            **{_TITLES.get(key, key.replace("_", " ")): c for key, c in each.figures().items()},
        }
        # A method that learns nothing from a split gives the same row for each.
        if comparison.depends_on_split or row not in rows:
            rows.append(row)
    return Table("accuracies", rows, list(_notes(results)), headings=1)


def placing(comparison: Comparison) -> Placing | None:
    """Places each split's mean among all the random splits that were drawn, if there are any."""
    sampled = [run.mean for run in [*comparison.runs.get(RANDOM, []), *comparison.samplings]]
    if not sampled:
        return None
    sign = comparison.setting.unit.sign
    sampled.sort(key=lambda mean: sign * mean)
    at_or_below = {}
    for split in (each for each in comparison.runs if each != RANDOM):
        own = comparison.outcomes(split).mean
        at_or_below[split.title] = sum(sign * (mean - own) <= _ROUNDING for mean in sampled)
    return Placing(len(sampled), sampled[0], median(sampled), sampled[-1], at_or_below)


def samplings_table(comparisons: Sequence[Comparison]) -> Table:
    titles = title_settings([each.setting for each in comparisons], with_shots=False)
    rows = []
    for comparison in comparisons:
        if found := placing(comparison):
            row: dict[str, Cell] = {
                "task": titles[comparison.setting],
                "method": comparison.name,
                "shots": comparison.setting.shots,
                "random samplings": found.count,
            }
            for name in ("worst", "median", "best"):
                row[name] = Number(getattr(found, name), comparison.setting.unit)
            rows.append(row | {f"at or below {s}": count for s, count in found.at_or_below.items()})
    return Table("samplings", rows, headings=1)


def place_of(comparison: Comparison) -> Json:
    """What was run on what, for JSON."""
    setting = comparison.setting
    return {
        "task": setting.task,
        "edition": setting.scoring.edition,
        "predictor": setting.scoring.predictor,
        "shots": comparison.records[0].spec.k if setting.shots is None else setting.shots,
        "test": setting.test,
        "model": comparison.method.model,
        "method": comparison.method.kind.name,
        "name": comparison.name,
    }


def outcome_name(setting: Setting) -> str:
    return "accuracy" if setting.unit.higher_is_better else "loss"


def spread(outcomes: OnTasks) -> float | None:
    """The sample standard deviation over the seeds. One seed has none."""
    by_seed = means_by_seed(outcomes)
    return float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None


def noise_verdict(gap: Estimate) -> str:
    if not gap.has_interval:
        return "needs 2 seeds"
    return "yes" if gap.exceeds_noise else "no"


def epoch_accuracy(record: RunRecord, test: str) -> list[float] | None:
    """A run's test accuracy after each epoch, or None if it was not tested that often."""
    return cast(dict[str, list[float]], record.details.get("epoch_accuracy", {})).get(test)


def _notes(results: Sequence[SplitResult]) -> Iterator[str]:
    settings = {each.comparison.setting for each in results}
    if any(setting.unit.higher_is_better for setting in settings):
        yield "Accuracy is in percent, as mean ± standard deviation over the seeds."
    if not all(setting.unit.higher_is_better for setting in settings):
        yield "The loss is the mean over test rows of the answer's cross-entropy per token."
    if any(setting.test == DEV for setting in settings):
        yield "These figures are of the dev set, for tuning. No report or board shows them."
    gaps = [each.gap for each in results if each.gap]
    if gaps:
        yield "The gap is how much worse a split does than random."
    if any(gap.has_interval for gap in gaps):
        yield "It exceeds noise if its 95% interval leaves out 0."
    if not all(gap.has_interval for gap in gaps):
        yield "One seed does not show how much another would differ, so its gap has no interval."
    if any(each.worst_cases for each in results):
        yield (
            "Changes are typos, noise, blur and the like. A test row is lost to them if the model "
            "gets it right, but a changed copy wrong. A weaker model has less to lose."
        )
    for each in results:
        seeds = len(each.outcomes.values)
        if fewer := [found for found in each.worst_cases.values() if found.seeds < seeds]:
            yield (
                f"For {each.comparison.name} on {each.selection.title}, changes were tried with "
                f"{fewer[0].seeds} of {counted(seeds, 'seed')}, whose accuracy is "
                f"{SHARE.text(fewer[0].original)}."
            )
    if cut := sum(each.cut_prompts for each in results):
        names = ", ".join(dict.fromkeys(e.comparison.name for e in results if e.cut_prompts))
        yield f"For {names}, at least {cut} prompts were too long, and lost demonstrations."
    if any(each.selection.is_autofiltered for each in results):
        yield (
            "No person checked an autofiltered split. The filter drops some right labels and keeps "
            "some wrong ones, so its gain is a rough measure of label noise."
        )
    if any(not setting.is_paired and not setting.is_prompted for setting in settings):
        yield (
            "hardtest and randomtest are tested on a fifth of the training set. lm_eval's tasks of "
            "those names ask only k rows per label, so their figures are not comparable."
        )
    if any(each.epoch_accuracy for each in results):
        yield "The paper's protocol picks the best epoch on the test set, which flatters."
