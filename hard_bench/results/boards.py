"""Which methods can be ranked together, who could be first, and whether the split can tell.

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
from hard_bench.results.methods import Setting, task_title
from hard_bench.results.ranks import (
    RankInterval,
    intervals_over_tasks,
    kendall_tau,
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

    @property
    def model(self) -> str:
        """The model's whole name, as runs store it."""
        return next((each.comparison.method.model for each in self.results.values()), self.name)

    @property
    def learns(self) -> bool:
        return all(each.comparison.method.learns for each in self.results.values())

    def outcomes(self, tasks: Sequence[str]) -> list[Outcomes]:
        return [self.results[task].outcomes for task in tasks]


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
    # None for a plain table of scores, which does not say.
    split: str | None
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

    @property
    def needs_learnable(self) -> bool:
        return self.is_misleading and not self.has_learnable

    def to_dict(self) -> Json:
        return {**vars(self), "is_misleading": self.is_misleading}

    def note(self) -> str | None:
        """τ in a sentence, or None if there is none."""
        if self.tau is None:
            return None
        return (
            f"On {self.title}, Kendall's τ between {self._subject} and the random split is "
            f"{RATIO.text(self.tau)} over {self.models} models (1 is the same order, -1 the "
            "reverse)."
        )

    def reversal(self) -> str | None:
        """What a negative τ means here, or None if it is not negative."""
        if self.tau is None or self.tau >= 0:
            return None
        if self.is_within_noise:
            return (
                f"On {self.title}, these runs cannot tell whether {self._subject} ranks models "
                f"rightly. Kendall's τ is {RATIO.text(self.tau)}, but the models that change "
                "places do not differ beyond noise on the random split."
            )
        return (
            f"On {self.title}, {self._subject} cannot rank these {self.models} models: those that "
            "do better from random rows tend to do worse from its rows (Kendall's τ is "
            f"{RATIO.text(self.tau)})."
        )

    def problem(self) -> str | None:
        """Why this split's ranking should not be trusted, or None if nothing speaks against it."""
        sentences = [self.reversal()]
        if self.below_chance:
            worst = min(self.below_chance, key=lambda each: each.accuracy - each.chance)
            others = list(
                dict.fromkeys(e.model for e in self.below_chance if e.model != worst.model)
            )
            also = f", and {named(others, 'and')} also fell below chance" if others else ""
            sentences.append(
                f"With {self._subject}, {worst.model} scored {SHARE.text(worst.accuracy)}% on "
                f"{worst.task}, below the {SHARE.text(worst.chance)}% that guessing gives{also}. "
                "A higher score there may only mean that a model learned less."
            )
        is_learnable = bool(self.split) and Selection.parse(str(self.split)).is_learnable
        if self.is_misleading and self.has_learnable and not is_learnable:
            sentences.append(
                "These results also have the learnable split, which often ranks better."
            )
        return " ".join(filter(None, sentences)) or None

    def command(self, suggest: Suggest) -> str | None:
        """The command that builds a split that can rank, if one is needed and can be built."""
        return suggest(self.tasks) if self.needs_learnable else None

    def warning(self, suggest: Suggest) -> str | None:
        """The problem and what to do about it, as plain text."""
        if command := self.command(suggest):
            return f"{self.problem()} To rank models, use the learnable split: {command}"
        return self.problem()

    @property
    def _subject(self) -> str:
        return f"the {self.split or 'hard'} split"


@dataclass(frozen=True)
class Verdict:
    """Who leads a board of two or more, and whether that makes it the winner."""

    leader: str
    # The others that could be first, the best first.
    rivals: tuple[str, ...]
    # Whether the board shows how much its scores could have differed. One seed does not.
    knows_noise: bool
    # Why the board says nothing of which method is better, if it does not.
    objection: str | None

    @property
    def winner(self) -> str | None:
        return self.leader if self.knows_noise and not (self.rivals or self.objection) else None

    def sentence(self) -> str:
        """The verdict in words, without a full stop."""
        if self.objection:
            return f"{self.objection}, so there is no winner"
        if not self.knows_noise:
            return f"{self.leader} scores highest, but one seed cannot tell whether that is noise"
        if self.rivals:
            return (
                f"{self.leader} scores highest, but {named(self.rivals, 'or')} could be first too"
            )
        return f"{self.leader} leads, beyond noise"

    def to_dict(self) -> Json:
        return {"winner": self.winner, "could_be_first": [self.leader, *self.rivals]}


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

    @cached_property
    def unit(self) -> Unit:
        if self.settings:
            return self.settings[self.tasks[0]].unit
        scores = [score for entry in self.entries for score in entry.scores.values()]
        return SHARE if in_shares(scores) else Unit(decimals=1)

    @cached_property
    def means(self) -> dict[str, float]:
        return means(self.entries, self.tasks)

    @cached_property
    def ranked(self) -> list[Entry]:
        """The entries that have every task, the best first."""
        whole = (entry for entry in self.entries if entry.name in self.means)
        return sorted(
            whole, key=lambda e: (-round(self.unit.sign * self.means[e.name], 10), e.name)
        )

    @cached_property
    def merits(self) -> np.ndarray:
        """The ranked entries' scores, of shape (tasks, entries), so that higher is better."""
        scores = [[entry.scores[task] for entry in self.ranked] for task in self.tasks]
        return self.unit.sign * np.array(scores)

    @cached_property
    def knows_noise(self) -> bool:
        if not self.settings:
            return len(self.tasks) > 1
        return sum(mean_of(entry.outcomes(self.tasks)).has_interval for entry in self.ranked) > 1

    @cached_property
    def intervals(self) -> list[RankInterval] | None:
        """The ranks by mean that each ranked entry could hold."""
        if len(self.ranked) < 2 or not self.knows_noise:
            return None
        if not self.settings:
            return intervals_over_tasks(self.merits)
        return rank_intervals([entry.outcomes(self.tasks) for entry in self.ranked])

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

    @cached_property
    def verdict(self) -> Verdict | None:
        """The one rule for who could be first. None with fewer than two ranked entries."""
        if len(self.ranked) < 2:
            return None
        telling = self.learned_tasks
        contenders, objection = self._contenders(), None
        if self.check and self.check.is_inverted:
            objection = "the models are ranked upside down"
        elif not telling:
            objection = "no model clearly beats guessing"
        elif telling != self.tasks:
            # A lead must not rest on a task where every method only guesses.
            contenders |= replace(self, tasks=telling, entries=tuple(self.ranked))._contenders()
        leader, *others = (entry.name for entry in self.ranked)
        rivals = tuple(name for name in others if name in contenders)
        return Verdict(leader, rivals, self.knows_noise, objection)

    @cached_property
    def check(self) -> RankingCheck | None:
        """Whether a hard split ranks as random rows do. A plain table is one if it has --random."""
        if not (self.selection.is_hard if self.selection else self.random):
            return None
        controls = {entry.name: entry for entry in self.random if entry.learns}
        random = means(list(controls.values()), self.tasks)
        models = [name for name in self.means if name in random]
        hard, tau = self.means, math.nan
        if len(models) >= _LEAST_FOR_TAU:
            tau = float(kendall_tau(*(ranks([side[m] for m in models]) for side in (hard, random))))

        def truly_differ(first: str, second: str) -> bool:
            # Where the noise is unknown, the scores are taken as they are.
            lead = self.lead(controls[first], controls[second]) if self.settings else None
            return lead is None or not lead.has_interval or lead.exceeds_noise

        pairs = permutations(models, 2)
        swapped = ((a, b) for a, b in pairs if random[a] > random[b] and hard[a] < hard[b])
        count = len(self.tasks)
        return RankingCheck(
            tasks=self.tasks,
            title=task_title(self.tasks[0]) if count == 1 else f"the mean of {count} tasks",
            split=self.selection.title if self.selection else None,
            models=len(models),
            tau=None if math.isnan(tau) else tau,
            below_chance=tuple(self._below_chance(controls)),
            is_within_noise=tau < 0 and not any(truly_differ(*pair) for pair in swapped),
            has_learnable=self.has_learnable,
        )

    def _contenders(self) -> set[str]:
        bounds = self.intervals or [(1, 1)] * len(self.ranked)
        return {e.name for e, (best, _) in zip(self.ranked, bounds, strict=True) if best == 1}

    def _below_chance(self, controls: Mapping[str, Entry]) -> Iterator[BelowChance]:
        """The scores that this split puts below chance, and the random one does not."""

        def is_below(entry: Entry | None, task: str) -> bool:
            if entry is None or task not in entry.scores:
                return False
            if not entry.results:
                return entry.scores[task] < self.chance[task]
            own = entry.results[task]
            # One seed's model is below chance or not, whatever another seed's would be.
            estimate = (
                own.mean if own.mean.has_interval else mean_of(Outcomes.fixed(own.outcomes.values))
            )
            return estimate.side_of(self.chance[task]) < 0

        whole = 100 / self.unit.scale
        for entry in self.entries:
            for task, chance in self.chance.items():
                if (
                    entry.learns
                    and is_below(entry, task)
                    and not is_below(controls.get(entry.name), task)
                ):
                    yield BelowChance(
                        entry.name, task_title(task), entry.scores[task] / whole, chance / whole
                    )


def in_shares(scores: Sequence[float]) -> bool:
    return all(abs(score) <= 1 for score in scores)


def means(entries: Sequence[Entry], tasks: Sequence[str]) -> dict[str, float]:
    """The mean score of each entry that has all the tasks."""
    whole = (entry for entry in entries if all(task in entry.scores for task in tasks))
    return {entry.name: fmean(entry.scores[task] for task in tasks) for entry in whole}
