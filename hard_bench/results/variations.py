"""How far a result holds when its test rows are perturbed, or its prompt is worded otherwise."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from weakref import WeakKeyDictionary

import numpy as np

from hard_bench.grouping import grouped
from hard_bench.records.runs import PerturbationKind
from hard_bench.results.estimates import (
    POINTS,
    Compared,
    Estimate,
    Floats,
    Outcomes,
    difference,
    mean_of,
)
from hard_bench.results.frame import Comparison, Evaluation
from hard_bench.selection import Selection


@dataclass(frozen=True)
class Effect:
    """One perturbation, on the rows that it changed. With none, there are no figures."""

    name: str
    changed: int
    before: float | None = None
    after: float | None = None
    drop: Estimate | None = None


@dataclass(frozen=True)
class WorstCase:
    """One split's accuracy when a row must be right as written and in every variant.

    All are over the seeds that have variants. `drop` is `original` minus `accuracy`.
    """

    accuracy: Compared
    original: float
    drop: Compared
    seeds: int
    rows: int
    variants: Sequence[Effect]


# Every table and board asks again for each split, and one pass gives those of all the splits.
_known = WeakKeyDictionary[Comparison, dict[PerturbationKind, dict[Selection, WorstCase]]]()


def worst_case(comparison: Comparison, kind: PerturbationKind) -> dict[Selection, WorstCase]:
    """Each split's worst-case accuracy under the perturbations of one kind.

    Leaves out runs that lack the newest run's variants, or have other versions of them.
    """
    wanted, known = variants_tried(comparison, kind), _known.setdefault(comparison, {})
    if kind in known or not wanted:
        return known.get(kind, {})
    before, worst, effects = {}, {}, {}
    for split, runs in comparison.runs.items():
        if not (alike := [run for run in runs if _versions(run, kind) == wanted]):
            continue
        original = comparison.table(split, "outcome").loc[alike]
        before[split] = worst[split] = original.to_numpy(np.float64)
        effects[split] = list[Effect]()
        for name in wanted:
            changed = comparison.table(split, "outcome", name).reindex_like(original)
            is_changed = changed.notna().to_numpy()
            # A row that a variant left alone keeps its answer.
            after = np.where(is_changed, changed.to_numpy(np.float64), before[split])
            worst[split] = np.minimum(worst[split], after)
            rows = is_changed.any(axis=0)
            effects[split].append(_effect(comparison, name, before[split][:, rows], after[:, rows]))
    accuracy = comparison.compared(worst)
    drop = comparison.compared({split: before[split] - worst[split] for split in worst})
    found = {}
    for split, own in before.items():
        seeds, count = own.shape
        mean = float(own.mean())
        found[split] = WorstCase(accuracy[split], mean, drop[split], seeds, count, effects[split])
    return known.setdefault(kind, found)


def variants_tried(comparison: Comparison, kind: PerturbationKind) -> dict[str, int]:
    """The version of each perturbation of this kind, in the newest run that has any."""
    tried = [run for runs in comparison.runs.values() for run in runs if _versions(run, kind)]
    newest = max(tried, key=lambda run: run.record.date if run.record else 0, default=None)
    return _versions(newest, kind) if newest else {}


def _versions(run: Evaluation, kind: PerturbationKind) -> dict[str, int]:
    variants = run.record.variants if run.record else {}
    return {name: each.version for name, each in variants.items() if each.kind == kind}


def _effect(comparison: Comparison, name: str, before: Floats, after: Floats) -> Effect:
    if not before.size:
        return Effect(name, 0)
    lost = Outcomes(before - after, POINTS, comparison.method.varies_with_seed)
    return Effect(name, before.shape[1], float(before.mean()), float(after.mean()), mean_of(lost))


@dataclass(frozen=True)
class PromptResult:
    wording: str
    seed: int
    accuracy: float


@dataclass(frozen=True)
class Range:
    """`count` accuracies, and their sample standard deviation."""

    count: int
    least: float
    most: float
    deviation: float


@dataclass(frozen=True)
class Spread:
    """How one split's accuracy varies over wordings and seeds."""

    accuracies: tuple[PromptResult, ...]
    # Of each wording's mean over its seeds. None with one wording.
    over_wordings: Range | None
    # Within the wording that has the most seeds. None with one seed.
    over_seeds: Range | None
    # Averaged over wordings. With two or more, its interval covers the wording.
    gap: Estimate | None


@dataclass(frozen=True)
class PromptSpread:
    """The spread of each split, for one model on one task."""

    task: str
    test: str
    num_fewshot: int | None
    # A shipped wording's number, or else the prompt's digest.
    wordings: tuple[str, ...]
    selections: dict[Selection, Spread]


def by_prompt(comparisons: Iterable[Comparison]) -> list[list[Comparison]]:
    """Sorts comparisons into sets that differ only in their prompt. The usual one comes first."""
    groups = grouped(comparisons, lambda each: (each.method, each.setting.in_any_wording))
    for group in groups.values():
        group.sort(key=lambda each: (not each.has_gap, each.setting.wording))
    return list(groups.values())


def prompt_spread(reworded: Sequence[Comparison]) -> PromptSpread:
    """The spread within one set of `by_prompt`."""
    numbers = [each.setting.wording for each in reworded]
    # A user's own prompt is its file's first wording too, so a shared number names nothing.
    named = {
        str(number if numbers.count(number) == 1 else each.setting.prompt): each
        for number, each in zip(numbers, reworded, strict=True)
    }
    wordings, setting = dict(sorted(named.items())), reworded[0].setting
    selections = sorted({s for each in reworded for s in each.runs}, key=lambda s: s.order)
    spreads = {selection: _spread(wordings, selection) for selection in selections}
    return PromptSpread(setting.task, setting.test, setting.shots, tuple(wordings), spreads)


def _spread(wordings: Mapping[str, Comparison], selection: Selection) -> Spread:
    cells = [
        [PromptResult(wording, run.seed, run.mean) for run in each.runs[selection]]
        for wording, each in wordings.items()
        if selection in each.runs
    ]
    accuracies = [[cell.accuracy for cell in seeds] for seeds in cells]
    return Spread(
        accuracies=tuple(cell for seeds in cells for cell in seeds),
        over_wordings=_range([fmean(seeds) for seeds in accuracies]),
        over_seeds=_range(max(accuracies, key=len)),
        gap=_mean_gap(list(wordings.values()), selection),
    )


def _range(values: Sequence[float]) -> Range | None:
    if len(values) < 2:
        return None
    return Range(len(values), min(values), max(values), stdev(values))


def _mean_gap(wordings: Sequence[Comparison], selection: Selection) -> Estimate | None:
    """The gap averaged over wordings, which take the place of seeds."""
    control = selection.control
    gaps = {c: gap for c in wordings if selection in c.runs and (gap := c.gap(selection))}
    if control is None or len(gaps) < 2:
        return next(iter(gaps.values()), None)
    if not all(gap.has_interval for gap in gaps.values()):
        return Estimate(fmean(gap.value for gap in gaps.values()), unit=POINTS)
    random, hard = (np.stack([c.outcomes(s).by_row for c in gaps]) for s in (control, selection))
    if wordings[0].setting.is_paired:
        # A wording moves both sides, so only its gap is noise.
        return mean_of(Outcomes(random - hard, POINTS))
    return difference(Outcomes(random), Outcomes(hard), paired=False)
