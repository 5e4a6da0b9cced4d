"""The methods that are ranked together, who could be first, and whether the split can tell.

The report's headline and the leaderboard both take their winner from `Board.verdict`.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from statistics import fmean

import numpy as np

from hard_bench.progress import named
from hard_bench.results.estimates import RATIO, SHARE, Estimate, Outcomes, Unit, difference, mean_of
from hard_bench.results.frame import gap_between
from hard_bench.results.methods import Method, Setting, task_title
from hard_bench.results.ranks import (
    RankInterval,
    intervals_over_tasks,
    kendall_tau,
    places,
    rank_intervals,
    ranks,
)
from hard_bench.results.splits import SplitResult
from hard_bench.results.tables import Json
from hard_bench.selection import Selection

# Two models that swap may only show that one of them copes better with hard rows.
_LEAST_FOR_TAU = 3
# From some tasks' names to the command that builds their learnable splits, if that would work.
Suggest = Callable[[Sequence[str]], str | None]


@dataclass(frozen=True, eq=False)
class Entry:
    """One method on a board."""

    name: str
    scores: Mapping[str, float]
    # By task, the runs behind the scores. A plain table has none.
    results: Mapping[str, SplitResult] = field(default_factory=dict)
    # What the leaderboard knows of it besides, such as its throughput.
    facts: Mapping[str, float] = field(default_factory=dict)
    # In place of runs, on a board of one task or group: what a log has for each of its tasks.
    logged: Sequence[Outcomes] = ()

    @property
    def methods(self) -> list[Method]:
        """One for each task, since a method's settings may differ between them."""
        return [result.comparison.method for result in self.results.values()]

    @property
    def model(self) -> str:
        """The model's whole name, as runs store it."""
        return self.methods[0].model if self.results else self.name

    @property
    def learns(self) -> bool:
        return all(method.learns for method in self.methods)

    @property
    def seeds(self) -> int | None:
        """The fewest on any task."""
        return min((len(each.outcomes.values) for each in self.results.values()), default=None)

    def outcomes(self, tasks: Sequence[str]) -> list[Outcomes]:
        return list(self.logged) or [self.results[task].outcomes for task in tasks]

    def is_below(self, task: str, chance: float) -> bool:
        """Whether it clearly does worse than guessing on the task."""
        if task not in self.results:
            return self.scores.get(task, chance) < chance
        result = self.results[task]
        if result.mean.has_interval:
            return result.mean.side_of(chance) < 0
        # One seed's model is below chance or not, whatever another seed's would be.
        return mean_of(Outcomes.fixed(result.outcomes.values)).side_of(chance) < 0


@dataclass(frozen=True)
class BelowChance:
    """A model that does worse than guessing on a task. Both figures are shares of 1."""

    model: str
    task: str
    accuracy: float
    chance: float


@dataclass(frozen=True)
class RankingCheck:
    """How one hard split ranks some models, beside the random split."""

    # The tasks' names, and the words that name them to a reader.
    tasks: tuple[str, ...]
    title: str
    split: str
    # How many models have both splits, and Kendall's τ-b between their two rankings.
    models: int
    tau: float | None
    below_chance: tuple[BelowChance, ...]
    # Whether τ is negative only among models that random rows cannot tell apart.
    is_within_noise: bool
    # Whether the results at hand already have the learnable split of these tasks.
    has_learnable: bool

    @property
    def is_inverted(self) -> bool:
        return self.tau is not None and self.tau < 0 and not self.is_within_noise

    @property
    def is_misleading(self) -> bool:
        """Whether the best score on this split may belong to the model that learned least."""
        return self.is_inverted or bool(self.below_chance)

    def to_dict(self) -> Json:
        return {**vars(self), "is_misleading": self.is_misleading}

    def problems(self) -> Iterator[str]:
        """The sentences that say why this split's ranking should not be trusted."""
        tau = f"Kendall's τ is {RATIO.text(self.tau)}"
        if self.is_within_noise:
            yield (
                f"On {self.title}, these runs cannot tell whether the {self.split} split ranks "
                f"models rightly. {tau}, but the models that change places do not differ beyond "
                "noise on the random split."
            )
        if self.is_inverted:
            yield (
                f"On {self.title}, the {self.split} split cannot rank these {self.models} models: "
                f"those that do better from random rows tend to do worse from its rows ({tau})."
            )
        if self.below_chance:
            worst = min(self.below_chance, key=lambda each: each.accuracy - each.chance)
            others = sorted({each.model for each in self.below_chance} - {worst.model})
            also = f", and {named(others, 'and')} also fell below chance" if others else ""
            yield (
                f"With the {self.split} split, {worst.model} scored {SHARE.text(worst.accuracy)}% "
                f"on {worst.task}, below the {SHARE.text(worst.chance)}% that guessing gives"
                f"{also}. A higher score there may only mean that a model learned less."
            )
        is_learnable = Selection.parse(self.split).is_learnable
        if self.is_misleading and self.has_learnable and not is_learnable:
            yield "These results also have the learnable split, which often ranks better."


@dataclass(frozen=True)
class RankingWarning:
    """Why a ranking may mislead, and the command that builds a split that can rank, if one can."""

    text: str
    command: str | None

    def __str__(self) -> str:
        if not self.command:
            return self.text
        return f"{self.text} To rank models, use the learnable split: {self.command}"


def ranking_warning(checks: Sequence[RankingCheck], suggest: Suggest) -> RankingWarning | None:
    """The gravest problem of these splits, with one command for all the tasks that need it."""
    misleading = [check for check in checks if check.is_misleading]
    failed = misleading or [check for check in checks if check.is_within_noise]
    if not failed:
        return None
    gravest = max(failed, key=lambda check: (check.is_inverted, check.models))
    text = " ".join(gravest.problems())
    if len(failed) > 1:
        text += f" In all, {len(failed)} hard splits have such a problem."
    tasks = [task for check in misleading if not check.has_learnable for task in check.tasks]
    return RankingWarning(text, suggest(list(dict.fromkeys(tasks))) if tasks else None)


@dataclass(frozen=True)
class Verdict:
    """Who leads a board of two or more, and whether that makes it the winner."""

    # In words, without a full stop.
    sentence: str
    # The best mean first.
    could_be_first: Sequence[str]
    winner: str | None = None
    # False if the board says nothing of which method is better.
    can_rank: bool = True


@dataclass(frozen=True, eq=False)
class Board:
    """The methods that are ranked together on one split of some tasks."""

    title: str
    tasks: tuple[str, ...]
    entries: tuple[Entry, ...]
    chance: Mapping[str, float] = field(default_factory=dict)
    # The split, and each task's setting. A plain table has neither.
    selection: Selection | None = None
    settings: Mapping[str, Setting] = field(default_factory=dict)
    # Counts from 1, where the tasks were also asked with other splits or prompts.
    version: int = 1
    # Entries of the same names on random splits, and before they all got one fine-tuning.
    random: Sequence[Entry] = ()
    before: Sequence[Entry] = ()
    # Whether the learnable split of each of its tasks is on some board.
    has_learnable: bool = False
    # The facts that its entries lack because they were not measured alike for all.
    unlike: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def setting(self) -> Setting:
        """The first task's, for what all the tasks of a board of runs share."""
        return self.settings[self.tasks[0]]

    @property
    def shots(self) -> int | None:
        """None if the tasks differ in their shots, or have their whole training sets."""
        sizes = {setting.shots for setting in self.settings.values()}
        return sizes.pop() if len(sizes) == 1 else None

    @property
    def split(self) -> str:
        return self.selection.title if self.selection else "hard"

    @property
    def subject(self) -> str:
        """What its scores are of, for a sentence."""
        count = len(self.tasks)
        return task_title(self.tasks[0]) if count == 1 else f"the mean of {count} tasks"

    @cached_property
    def unit(self) -> Unit:
        if self.settings:
            return self.setting.unit
        if self.entries and self.entries[0].logged:
            return self.entries[0].logged[0].unit
        return unit_of([score for entry in self.entries for score in entry.scores.values()])

    @cached_property
    def means(self) -> dict[str, float]:
        return means(self.entries, self.tasks)

    @cached_property
    def random_means(self) -> dict[str, float]:
        return means([entry for entry in self.random if entry.learns], self.tasks)

    @cached_property
    def places(self) -> dict[str, int]:
        """By name, the rank of each entry that has every task."""
        merits = [self.unit.sign * mean for mean in self.means.values()]
        return dict(zip(self.means, places(merits), strict=True))

    @cached_property
    def ranked(self) -> list[Entry]:
        """The entries that have every task, the best first."""
        whole = (entry for entry in self.entries if entry.name in self.means)
        return sorted(whole, key=lambda entry: (self.places[entry.name], entry.name))

    @cached_property
    def merits(self) -> np.ndarray:
        """The ranked entries' scores, of shape (tasks, entries), so that higher is better."""
        scores = [[entry.scores[task] for entry in self.ranked] for task in self.tasks]
        return self.unit.sign * np.array(scores)

    @cached_property
    def intervals(self) -> list[RankInterval] | None:
        """The ranks by mean that each ranked entry could hold. None if the noise is unknown."""
        if not (self.settings or any(entry.logged for entry in self.entries)):
            has_several = len(self.tasks) > 1 and len(self.ranked) > 1
            return intervals_over_tasks(self.merits) if has_several else None
        outcomes = [entry.outcomes(self.tasks) for entry in self.ranked]
        with_noise = sum(mean_of(each).has_interval for each in outcomes)
        return rank_intervals(outcomes) if with_noise > 1 else None

    @cached_property
    def learned_tasks(self) -> tuple[str, ...]:
        """The tasks on which some ranked entry clearly beats guessing."""

        def beats_guessing(entry: Entry, task: str) -> bool:
            if entry.results:
                return entry.results[task].beats_guessing(among=len(self.ranked))
            return entry.scores[task] > self.chance.get(task, -math.inf)

        return tuple(t for t in self.tasks if any(beats_guessing(e, t) for e in self.ranked))

    def lead(self, first: Entry, second: Entry) -> Estimate:
        """One entry's mean minus another's, on the same test rows."""
        return difference(first.outcomes(self.tasks), second.outcomes(self.tasks))

    def gap(self, entry: Entry) -> Estimate | None:
        """The hardness gap of a ranked entry's mean, if it has one on every task."""
        control = self.selection and self.selection.control
        if not (control and all(result.gap for result in entry.results.values())):
            return None
        random = [entry.results[task].comparison.outcomes(control) for task in self.tasks]
        return gap_between(random, entry.outcomes(self.tasks), self.setting)

    @cached_property
    def verdict(self) -> Verdict | None:
        """The one rule for who could be first. None with fewer than two ranked entries."""
        names = [entry.name for entry in self.ranked]
        if len(names) < 2:
            return None
        if self.check and self.check.is_inverted:
            sentence = "There is no winner, since the models are ranked upside down"
            return Verdict(sentence, names, can_rank=False)
        if not self.learned_tasks:
            sentence = "There is no winner, since no model clearly beats guessing"
            return Verdict(sentence, names, can_rank=False)
        contenders = self._contenders()
        if self.learned_tasks != self.tasks:
            # A lead must not rest on a task where every method only guesses.
            learned = replace(self, tasks=self.learned_tasks, entries=tuple(self.ranked))
            contenders |= learned._contenders()
        leader, rivals = names[0], [name for name in names[1:] if name in contenders]
        tied = [name for name in names if self.places[name] == 1]
        if len(tied) > 1:
            sentence = f"{named(tied, 'and')} tie for the lead"
        elif not self.intervals:
            lone = "seed" if self.settings else "column of scores"
            sentence = f"{leader} scores highest, but one {lone} cannot tell whether that is noise"
        elif rivals:
            sentence = f"{leader} scores highest, but {named(rivals, 'or')} could be first too"
        else:
            return Verdict(f"{leader} leads, beyond noise", [leader], winner=leader)
        return Verdict(sentence, [leader, *rivals])

    @cached_property
    def check(self) -> RankingCheck | None:
        """Whether a hard split ranks as random rows do. A plain table is one if it has --random."""
        is_hard = self.selection.is_hard if self.selection else bool(self.random)
        if not is_hard:
            return None
        hard, random = self.means, self.random_means
        models = [name for name in hard if name in random]
        tau = tau_between(hard, random) if len(models) >= _LEAST_FOR_TAU else None
        controls = {entry.name: entry for entry in self.random}

        def truly_swap(first: str, second: str) -> bool:
            if not (random[first] > random[second] and hard[first] < hard[second]):
                return False
            # Where the noise is unknown, the scores are taken as they are.
            lead = self.lead(controls[first], controls[second]) if self.settings else None
            return lead is None or not lead.has_interval or lead.exceeds_noise

        swaps = (truly_swap(*pair) for pair in permutations(models, 2))
        return RankingCheck(
            tasks=self.tasks,
            title=self.subject,
            split=self.split,
            models=len(models),
            tau=tau,
            below_chance=tuple(self._below_chance(controls)),
            is_within_noise=tau is not None and tau < 0 and not any(swaps),
            has_learnable=self.has_learnable,
        )

    def _contenders(self) -> set[str]:
        bounds = self.intervals or [(1, 1)] * len(self.ranked)
        return {e.name for e, (best, _) in zip(self.ranked, bounds, strict=True) if best == 1}

    def _below_chance(self, controls: Mapping[str, Entry]) -> Iterator[BelowChance]:
        """The scores that this split puts below chance, and the random one does not."""
        whole = 100 / self.unit.scale
        for entry in (entry for entry in self.entries if entry.learns):
            control = controls.get(entry.name)
            for task, chance in self.chance.items():
                if entry.is_below(task, chance) and not (
                    control and control.is_below(task, chance)
                ):
                    score = entry.scores[task] / whole
                    yield BelowChance(entry.name, task_title(task), score, chance / whole)


def in_shares(scores: Sequence[float]) -> bool:
    return all(abs(score) <= 1 for score in scores)


def unit_of(scores: Sequence[float]) -> Unit:
    """How to show a table's scores: shares in percent, and marks out of 10 with two decimals."""
    if in_shares(scores):
        return SHARE
    return Unit(decimals=2 if max(map(abs, scores)) <= 10 else 1)


def means(entries: Sequence[Entry], tasks: Sequence[str]) -> dict[str, float]:
    """The mean score of each entry that has all the tasks."""
    whole = (entry for entry in entries if all(task in entry.scores for task in tasks))
    return {entry.name: fmean(entry.scores[task] for task in tasks) for entry in whole}


def tau_between(here: Mapping[str, float], there: Mapping[str, float]) -> float | None:
    """Kendall's τ-b over the models that have both scores. None if one side ties them all."""
    models = [name for name in here if name in there]
    ours, theirs = (ranks([side[name] for name in models]) for side in (here, there))
    tau = float(kendall_tau(ours, theirs))
    return None if math.isnan(tau) else tau
