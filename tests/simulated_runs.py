"""Made-up run records, and a made-up world of them whose true figures are known."""

from datetime import UTC, datetime
from functools import cache

import numpy as np
from scipy.special import ndtr

from hard_bench.records.runs import Predictions, Run, RunRecord, RunSpec, Variant
from hard_bench.results.confidence import calibration, selective_accuracy
from hard_bench.results.frame import compare, evaluations_of
from hard_bench.results.variations import prompt_spread, worst_case
from hard_bench.selection import HARDEST

KINDS = {"typos": "robustness", "case": "robustness", "gender": "fairness"}
ROWS = 400
SKILLS = {"random": 1.2, "loss": 0.4}


def stored_runs(runs_dir):
    return [Run.read(path.parent) for path in sorted(runs_dir.glob("[!.]*/run.json"))]


def answers(correct, confidence=0.9, rows=None):
    """Label 1 is always the true one."""
    of_label = np.where(correct, confidence, 1 - np.asarray(confidence))
    rows = np.arange(len(of_label)) if rows is None else np.array(rows)
    return Predictions(rows, np.ones(len(rows), int), np.stack([1 - of_label, of_label], axis=1))


def make_run(selection, original, variants=None, version=1, record=None, **spec):
    """A variant of None changed no row."""
    fields = {"method": "train", "model": "m", "task": "t", "edition": "local", "k": 4, "seed": 0}
    fields["model_identity"] = "files:0"
    named = {"original": original, **(variants or {})}
    parts = {("test", name): part for name, part in named.items() if part}
    record = RunRecord(
        spec=RunSpec(**fields | spec, selection=selection, split_fingerprint=selection, tests={}),
        labels=("a", "b"),
        metric="accuracy",
        variants={n: Variant.counted(n, KINDS[n], version, parts) for n in variants or {}},
        **{"date": datetime.now(UTC), **(record or {})},
    )
    return Run(record, parts)


def comparisons_of(runs):
    return compare(each for run in runs for each in evaluations_of(run))


def _model(rng, ease, skill, boldness):
    """Confidences, and whether each row is right as written and with typos.

    A boldness of 1 is exactly calibrated, and one above it overconfident.
    """
    margin = np.abs(skill + 0.6 * ease + 0.5 * rng.normal(size=len(ease)))
    luck = rng.normal(size=len(ease))
    return ndtr(boldness * margin), luck < margin, luck + rng.normal(0.2, 0.5, len(ease)) < margin


def _figures(confidence, correct, with_typos):
    """The definitions, written plainly. The last is the accuracy."""
    order = np.argsort(-confidence)
    excess = np.array_split((confidence - correct)[order], 10)
    curve = correct[order].cumsum() / np.arange(1, len(order) + 1)
    error = sum(abs(part.sum()) for part in excess) / len(order)
    return error, curve[len(order) // 10], curve.mean(), np.mean(correct & with_typos), curve[-1]


@cache
def _truth(skill, spread, boldness):
    """On very many rows, and over the seeds' skills by Gauss's quadrature."""
    rng, rows = np.random.default_rng(0), 200_000
    nodes, weights = np.polynomial.hermite_e.hermegauss(5 if spread else 1)
    models = (_model(rng, rng.normal(size=rows), skill + spread * x, boldness) for x in nodes)
    truth = np.average([_figures(*model) for model in models], axis=0, weights=weights)
    return truth if boldness != 1 else np.array([0, *truth[1:]])


def coverage(rows, seeds, spread, boldness, trials):
    """How often each interval holds the truth: {figure: (the hard side's, the gap's)}."""
    rng = np.random.default_rng(1)
    random, hard = (_truth(skill, spread, boldness) for skill in SKILLS.values())
    hits = np.zeros((4, 2))
    for _ in range(trials):
        ease, runs = rng.normal(size=rows), []
        for selection, skill in SKILLS.items():
            for seed in range(seeds):
                confidence, correct, typos = _model(rng, ease, rng.normal(skill, spread), boldness)
                original, variants = answers(correct, confidence), {"typos": answers(typos)}
                # With no spread, one run tells all: as in the harness, only the rows are noise.
                method = "train" if seeds > 1 else "harness"
                runs.append(make_run(selection, original, variants, seed=seed, method=method))
        (comparison,) = comparisons_of(runs)
        (errors, _), (tops, areas, _) = calibration(comparison), selective_accuracy(comparison)
        worst = worst_case(comparison, "robustness")[HARDEST].accuracy
        found = errors[HARDEST], tops[HARDEST], areas[HARDEST], worst
        for place, figure in enumerate(found):
            gap = random[place] - hard[place]
            hits[place] += _holds(figure, hard[place]), _holds(figure.gap, gap)
    return dict(zip(("calibration", "top", "area", "worst case"), hits / trials, strict=True))


def wording_coverage(rows, wordings, spread, trials):
    """The same for the gap over wordings, each of which moves each side's skill by `spread`."""
    rng, hits = np.random.default_rng(2), 0
    random, hard = (_truth(skill, spread, 1)[-1] for skill in SKILLS.values())
    for _ in range(trials):
        ease = rng.normal(size=rows)
        runs = [
            make_run(
                selection,
                answers(_model(rng, ease, rng.normal(skill, spread), 1)[1]),
                method="harness",
                settings={"prompt": str(wording)},
            )
            for selection, skill in SKILLS.items()
            for wording in range(wordings)
        ]
        found = prompt_spread(comparisons_of(runs))
        hits += _holds(found.selections[HARDEST].gap, random - hard)
    return hits / trials


def _holds(interval, truth):
    return interval.low <= truth <= interval.high


def scored(model, accuracies, seeds=3, **spec):
    """Runs that get the first of ROWS rows right: seed s one more row than seed s − 1."""
    return [
        make_run(split, answers(right), model=model, seed=seed, **spec)
        for split, accuracy in accuracies.items()
        for seed in range(seeds)
        for right in [np.arange(ROWS) < round(accuracy * ROWS) + seed - seeds // 2]
    ]
