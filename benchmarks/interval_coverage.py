"""How often each 95% interval holds the truth, in simulation.

python benchmarks/interval_coverage.py [TRIALS]
"""

import sys
from pathlib import Path

import numpy as np
from scipy.stats import norm

from hard_bench.leaderboard.task_training import fit_task_training
from hard_bench.results.estimates import Outcomes, difference, mean_of
from hard_bench.results.ranks import (
    intervals_over_tasks,
    rank_intervals,
    ranks,
    win_rate_intervals,
    win_rates,
)

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from simulated_runs import coverage, wording_coverage

SKILLS = (1.2, 0.4)  # random, hard
# The deviation of a seed's skill, for the random and the hard side.
SEED_SPREADS = {"none": (0, 0), "small": (0.05, 0.1), "large": (0.3, 0.3), "hard only": (0, 0.3)}
# The step in skill from each model to the next: near ties, and close ones.
STEPS = (0.002, 0.08)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def simulated(skills, spreads, rows, seeds, rng):
    """An answer is right when skill + the row's ease + the seed's luck + noise is positive."""
    ease, pairs = rng.normal(size=rows), list(zip(skills, spreads, strict=True))
    luck = (rng.normal(*pair, (seeds, 1)) + rng.normal(size=(seeds, rows)) for pair in pairs)
    truths = [norm.cdf(skill / np.sqrt(2 + spread**2)) for skill, spread in pairs]
    return [Outcomes((ease + each > 0) * 1.0) for each in luck], truths


def of_gap(rows, seeds, spreads, rng):
    sides, (random, hard) = simulated(SKILLS, spreads, rows, seeds, rng)
    return holds(difference(*sides), random - hard), holds(mean_of(sides[1]), hard)


def of_ranks(models, tasks, seeds, step, rng):
    skills = 0.3 + step * (np.arange(models) + rng.normal(size=(tasks, models)) / 2)
    drawn = [simulated(own, [0.15] * models, 277, seeds, rng) for own in skills]
    methods = list(zip(*(sides for sides, _ in drawn), strict=True))
    truth = np.array([truths for _, truths in drawn])
    by_mean = held(rank_intervals(methods), ranks(truth.mean(axis=0)))
    return [*by_mean, *held(win_rate_intervals(methods), ranks(win_rates(truth)))]


def of_table(models, tasks, step, rng):
    """Tasks are drawn from many, and each suits a model better or worse by chance."""
    skill = step * np.arange(models)
    return held(intervals_over_tasks(skill + rng.normal(0, 0.2, (tasks, models))), ranks(skill))


def held(intervals, truth):
    low, high = np.transpose(intervals)
    return (low <= truth) & (truth <= high)


def of_advantage(models, rng):
    size, newer = np.linspace(20, 24, models), np.arange(models) % 2
    accuracy = 0.25 + 0.15 * np.maximum(size - rng.uniform(20, 23), 0) + 0.07 * newer
    fit = fit_task_training(accuracy + rng.normal(0, 0.03, models), 10**size, newer, 0.25)
    return holds(fit, 0.07)


def main():
    trials, rng = int(sys.argv[1]) if len(sys.argv) > 1 else 2000, np.random.default_rng(0)

    def rates(trial, *case, share=1):
        return np.mean([trial(*case, rng) for _ in range(trials // share)], axis=0)

    print("| Rows | Seed spread | The gap / the hard side's accuracy, with 2, 3 and 5 seeds |")
    for rows in (20, 872):
        for name, spreads in SEED_SPREADS.items():
            cells = ("{:.1%} / {:.1%}".format(*rates(of_gap, rows, n, spreads)) for n in (2, 3, 5))
            print(f"| {rows} | {name} | {' | '.join(cells)} |")
    print("Below, each figure is the least over its cases.")
    shapes = ((2, 1, 2), (3, 1, 5), (3, 3, 3), (8, 3, 3))
    least = min(rates(of_ranks, *shape, step, share=4).min() for shape in shapes for step in STEPS)
    print(f"A rank from runs: {least:.1%}")
    shapes = ((2, 3), (3, 8), (8, 3), (8, 8))
    least = min(rates(of_table, *shape, step, share=2).min() for shape in shapes for step in STEPS)
    print(f"A rank from a table: {least:.1%}")
    print(f"θ: {min(rates(of_advantage, models) for models in (8, 20)):.1%}")
    cases = ((71, 1, 0, 2), (277, 3, 0.2, 2))
    least = min(np.min(list(coverage(*case, trials // 10).values())) for case in cases)
    print(f"Calibration, selective accuracy and the worst case: {least:.1%}")
    print(f"The gap over three wordings: {wording_coverage(277, 3, 0.2, trials // 10):.1%}")


if __name__ == "__main__":
    main()
