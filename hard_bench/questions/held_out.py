"""Checks the choice of hard questions on models that had no part in it, beside a random choice."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from hard_bench.progress import progress
from hard_bench.questions.rating import ENOUGH_MODELS, Grid, Ints
from hard_bench.results.estimates import RATIO, SHARE, Estimate, Floats
from hard_bench.results.plots import Plot
from hard_bench.results.tables import Number, Table
from hard_bench.selection import CONTROL

_CAPTION = (
    "Each figure is a mean of {} trials, in which some models chose the questions and others were "
    "scored on them: a random half (peers), or the best 30% (better).",
    "Kendall's tau is 1 if the questions rank those models as the whole test does. The gap is "
    "their fall in accuracy, in points.",
)


class Check(NamedTuple):
    """How well k questions served the held-out models, and a plot of one trial on peers."""

    table: Table
    plot: Plot


def check_choice(grid: Grid, k: int, seed: int) -> Check | None:
    """None if there is no choice to make, or too few models answered most of the test."""
    models = np.flatnonzero(grid.is_known.mean(axis=1) > 0.5)
    size = len(grid.tasks)
    if len(models) < ENOUGH_MODELS or k >= size:
        return None
    rng, trials, series = np.random.default_rng(seed), [], {}
    # A trial's time grows with the test.
    repeats = 20 if size <= 5_000 else 8
    for _ in progress("Checking on held-out models", range(repeats), unit="trial"):
        for kind, seen, unseen in _splits(models, grid.totals, rng):
            chosen = Grid(grid.correct[seen], grid.tasks).choose(k, rng)
            held_out = Grid(grid.correct[unseen], grid.tasks)
            whole = held_out.totals
            for name, columns in ("hard", chosen), (CONTROL, rng.choice(size, k, replace=False)):
                asked = held_out.is_known[:, columns].sum(axis=1).clip(min=1)
                part = np.nansum(held_out.correct[:, columns], axis=1) / asked
                trials.append((kind, name, held_out.taus(part[None])[0], np.mean(whole - part)))
                if kind == "peers":
                    series[name] = [(100 * whole[i], Estimate(part[i])) for i in whole.argsort()]
    means = pd.DataFrame(trials).groupby([0, 1], sort=False).mean()
    rows = [
        {"held out": kind, "questions": name, "tau": Number(tau, RATIO), "gap": Number(gap, SHARE)}
        for (kind, name), tau, gap in means.itertuples()
    ]
    titles = "Accuracy on the whole test (%)", f"Accuracy on {k:,} questions (%)"
    table = Table("check", rows, [sentence.format(repeats) for sentence in _CAPTION])
    return Check(table, Plot("Held-out models", *titles, series))


def _splits(
    models: Ints, totals: Floats, rng: np.random.Generator
) -> Iterator[tuple[str, Ints, Ints]]:
    """A kind of trial, the models that choose, and those that are held out."""
    seen, unseen = np.array_split(rng.permutation(models), 2)
    yield "peers", seen, unseen
    weaker, better = np.split(models[totals[models].argsort()], [int(0.7 * len(models))])
    yield "better", rng.choice(weaker, int(0.8 * len(weaker)), replace=False), better
