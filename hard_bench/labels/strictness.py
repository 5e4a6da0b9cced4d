"""How a learnable split picks its rows, and the search for the setting that suits a task.

The reasons and the measurements are in docs/guides/learnable.md.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit

from hard_bench.labels.judges import Floats, SampledJudge
from hard_bench.progress import progress, say
from hard_bench.records.splits import LearnableTrial, hard_gap
from hard_bench.selection import Mask
from hard_bench.selection.per_label import (
    Ints,
    hardest_per_label,
    random_scores,
    rank_within_label,
    top_share_per_label,
)

if TYPE_CHECKING:
    from hard_bench.labels.probes import Probes

# The search aims at this many times a hard gap, to allow for the probes' error.
_MARGIN = 1.3
_FEWEST_ROWS_AT_ONCE = 64
_SHORTCUT_STEPS = 8


@dataclass(frozen=True)
class Setting:
    least_support: float
    # The k rows are those of this many times k hard ones that offer a model a shortcut.
    breadth: float = 1
    # Above 0, rows are drawn by hardness. The higher it is, the more the draw is left to chance.
    temperature: float = 0

    def __str__(self) -> str:
        pick = f"temperature {self.temperature}" if self.temperature else f"breadth {self.breadth}"
        return f"support {self.least_support:.3g} and {pick}"


def harder_settings(chance: float) -> list[Setting]:
    """From the cleanest labels and the most varied rows to the widest gap."""
    settings = [Setting(0.5), *(Setting(chance, breadth) for breadth in (1, 1.5, 2, 3))]
    # With two labels, a row that a judge gets wrong teaches the opposite rule. With more, the
    # errors scatter.
    if chance < 0.5:
        settings += [Setting(chance / 2, 2), Setting(chance / 2, 3), Setting(chance / 4, 3)]
    return list(dict.fromkeys(settings))


# From the hardest to the mildest.
DRAWS = [Setting(0.5, temperature=each) for each in (0.5, 1, 1.5, 3)]


class Panel:
    """Judges, and the least support that they give each row. They read a row only when asked."""

    def __init__(
        self, judges: Sequence[SampledJudge], labels: Ints, support: Floats, laxest: float
    ) -> None:
        """`support` is filled in where it is NaN. No setting may be below `laxest`."""
        self.judges, self.labels, self.support, self._laxest = judges, labels, support, laxest

    def approve(self, difficulty: Floats, least: float, k: int, usable: Mask | bool = True) -> Ints:
        """Judges from the hardest down until each label has k approved rows, and gives those."""
        with progress("Judged", unit="row") as bar:
            while len(rows := self.next_rows(difficulty, least, k, usable)):
                bar.update(len(rows))
                self.support[rows] = 1
                for judge in self.judges:
                    self.support[rows] = np.minimum(self.support[rows], judge.support(rows))
                    rows = rows[self.support[rows] >= self._laxest]
        return self._approved(difficulty, least, k, usable)

    def next_rows(self, difficulty: Floats, least: float, k: int, usable: Mask | bool) -> Ints:
        """The hardest unjudged rows that could be among a label's k, about as many as it lacks."""
        labels, approved = self.labels, self._approved(difficulty, least, k, usable)
        lacking = k - np.bincount(labels[approved], minlength=labels.max() + 1)
        easiest = np.full(len(lacking), np.inf)
        np.minimum.at(easiest, labels[approved], difficulty[approved])
        is_open = (lacking[labels] > 0) | (difficulty > easiest[labels])
        if not len(unjudged := np.flatnonzero(np.isnan(self.support) & is_open)):
            return unjudged
        wanted = np.maximum(lacking, _FEWEST_ROWS_AT_ONCE // len(np.unique(labels[unjudged])) + 1)
        rows = hardest_per_label(difficulty, labels, int(wanted.max()), unjudged)
        return rows[rank_within_label(labels[rows]) < wanted[labels[rows]]]

    def _approved(self, difficulty: Floats, least: float, k: int, usable: Mask | bool) -> Ints:
        rows = np.flatnonzero((self.support >= least) & usable)
        return hardest_per_label(difficulty, self.labels, k, rows)

    def ranking(self, difficulty: Floats, setting: Setting, k: int) -> Floats:
        """The difficulty by which this setting's split is each label's k hardest approved rows."""
        if setting.temperature:
            # Gumbel noise makes the top k a draw, with weights that grow with the log-odds.
            odds = logit(difficulty.clip(1e-6, 1 - 1e-6))
            noise = -np.log(-np.log((random_scores(len(odds), 29) + 0.5) / 2**53))
            difficulty = odds + setting.temperature * odds.std() * noise
        if setting.breadth == 1:
            return difficulty
        pool = self.approve(difficulty, setting.least_support, math.ceil(setting.breadth * k))
        is_hard = np.isin(pool, top_share_per_label(difficulty, self.labels, 0.5))
        pool = pool[is_hard | (rank_within_label(self.labels[pool]) < k)]
        network = next(each for each in self.judges if each.judge.checkpoint)
        raised = difficulty.copy()
        raised[_with_shortcut(network, self.labels, pool, k)] += np.ptp(difficulty) + 1
        return raised


def _with_shortcut(network: SampledJudge, labels: Ints, pool: Ints, k: int) -> Ints:
    """Each label's k rows of `pool` that differ most from the others' in ways that mean nothing.

    A model can tell such rows apart without learning the task. `pool` has the hardest rows first.
    """
    if not len(pool):
        return pool
    present = np.unique(labels[pool])
    pools = [pool[labels[pool] == label] for label in present]
    parts = [np.hstack(network.depths(rows), dtype=np.float32) for rows in pools]
    sums, known = np.zeros((labels.max() + 1, parts[0].shape[1])), labels[network.sample]
    np.add.at(sums, known, np.hstack(network.depths(network.sample)))
    usual = (sums / np.bincount(known, minlength=len(sums))[:, None].clip(min=1))[present]
    # Along these axes the labels really differ. Very many would leave no other.
    axes = np.linalg.svd(usual - usual.mean(axis=0), full_matrices=False)[2]
    axes = axes[: min(len(present) - 1, usual.shape[1] // 2)]
    kept = [np.arange(len(rows))[:k] for rows in pools]
    for _ in range(_SHORTCUT_STEPS):
        shifts = [part[each].mean(axis=0) for part, each in zip(parts, kept, strict=True)] - usual
        shifts -= shifts.mean(axis=0)
        shifts -= shifts @ axes.T @ axes
        places = (part @ shift for part, shift in zip(parts, shifts, strict=True))
        kept = [np.argsort(-each, kind="stable")[:k] for each in places]
    return np.concatenate([rows[each] for rows, each in zip(pools, kept, strict=True)])


def tried(
    panel: Panel, probes: "Probes", difficulty: Floats, setting: Setting, k: int
) -> LearnableTrial:
    """What a setting's split does to the probes."""
    rows = panel.approve(panel.ranking(difficulty, setting, k), setting.least_support, k)
    outcome = probes.outcome(rows)
    flaw = "" if outcome.ranks_rightly else ", but the probes misrank or fall to chance"
    say(f"  Tried {setting}: the gap is {outcome.gap:.1f} points{flaw}.")
    return LearnableTrial(
        breadth=setting.breadth,
        temperature=setting.temperature,
        held_out_rows=len(probes.held_out),
        probes=int(probes.skilled.sum()),
        **vars(outcome),
    )


def choose_setting(
    trial_of: Callable[[Setting], LearnableTrial], chance: float
) -> tuple[Setting, LearnableTrial]:
    """The first setting that is hard and ranks rightly, or else the widest gap that ranks rightly.

    If none does, draws are tried until one does. Failing that, it is the mildest.
    """
    settings, aim, right = harder_settings(chance), _MARGIN * hard_gap(chance), {}
    for setting in (*settings, *DRAWS):
        if (trial := trial_of(setting)).ranks_rightly:
            right[setting] = trial
        if any(each.gap >= aim or setting not in settings[:-1] for each in right.values()):
            return max(right.items(), key=lambda each: each[1].gap)
    return setting, trial
