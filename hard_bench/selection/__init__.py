"""Which training rows a split has. Every command gets its rows from `select_rows`.

A selection is a rule and perhaps a filter, and a config is named `<task>_<selection>`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from hard_bench.catalog import EPOCH_SCORES, FEWEST_EPOCHS, LOGIT_SCORES, TABLES, round_number
from hard_bench.errors import HardBenchError
from hard_bench.records.runs import RunSpec
from hard_bench.records.scores import IFD, Scores
from hard_bench.records.workspace import Workspace
from hard_bench.selection.per_label import Ints
from hard_bench.selection.rules import (
    CONTROL,
    FULL,
    LEARNABLE,
    RULES,
    Evidence,
    Mask,
    Rule,
    hardest_by,
    stored_round,
)

REVIEWED, AUTOFILTERED = "reviewed", "autofiltered"
# The rows that each filter leaves out, or None if the evidence cannot say.
FILTERS: dict[str, Callable[[Evidence], Mask | None]] = {
    REVIEWED: lambda evidence: evidence.rejected,
    AUTOFILTERED: lambda evidence: evidence.suspects.flagged if evidence.suspects else None,
}

# A run that is tested on selected rows stores the name of what selected them.
_TESTED_ON = {"hardtest": "loss", "randomtest": CONTROL}
_FULL_TITLE = "full"
# The paper's columns, then other scores and rounds (None), then the other rules.
_ORDER = (CONTROL, "gradnorm", "loss", None, *RULES)


@dataclass(frozen=True)
class Selection:
    """The end of a config's name, such as `loss` or `loss_reviewed`."""

    by: str
    filter: str | None = None

    @classmethod
    def parse(cls, name: str) -> Self:
        """The selection of a stored name: the inverse of `str`."""
        by, _, last = name.rpartition("_")
        return cls(by, last) if by and last in FILTERS else cls(name)

    @classmethod
    def typed(cls, title: str) -> Self:
        """The selection that a user asks for, as in `train --splits`: the inverse of `title`."""
        if title == FULL:
            raise HardBenchError(f"The whole training set is called {_FULL_TITLE}, not {title}.")
        return cls(FULL) if title == _FULL_TITLE else cls.parse(title)

    @classmethod
    def of_run(cls, spec: RunSpec) -> Self:
        """The selection that `train --splits` would be given for this run."""
        if spec.selection_role == "train":
            return cls.parse(spec.selection)
        return cls("randomtest" if spec.selection == CONTROL else "hardtest")

    def __str__(self) -> str:
        return f"{self.by}_{self.filter}" if self.filter else self.by

    @property
    def title(self) -> str:
        """What people read and type."""
        return _FULL_TITLE if self.is_whole_set else str(self)

    @property
    def name_in_runs(self) -> str:
        return _TESTED_ON.get(self.by, str(self))

    @property
    def round(self) -> int | None:
        return round_number(self.by)

    @property
    def rule(self) -> Rule:
        if self.by in RULES:
            return RULES[self.by]
        return hardest_by(self.by) if self.round is None else stored_round(self.by)

    @property
    def control(self) -> "Selection | None":
        """A filtered split keeps the plain control, so that only the filter moves its gap."""
        name = self.rule.control or (self.by if self.filter else None)
        return Selection(name) if name else None

    @property
    def unfiltered(self) -> "Selection":
        return Selection(self.by)

    @property
    def is_control(self) -> bool:
        """Whether gaps are measured against it: `random`, and `randomtest` for `hardtest`."""
        return self.control is None and not self.is_whole_set

    @property
    def is_whole_set(self) -> bool:
        """Whether it is all the training rows, the ceiling that few shots are read against."""
        return self.by == FULL

    @property
    def is_hard(self) -> bool:
        return self.rule.is_hard

    @property
    def is_learnable(self) -> bool:
        """Whether judges or IFD approved its rows, with or without a filter after them."""
        return self.by == LEARNABLE

    @property
    def is_default(self) -> bool:
        """Whether it is the plain hardest by loss, which stands for a task where none is named."""
        return self == HARDEST

    @property
    def is_reviewed(self) -> bool:
        return self.filter == REVIEWED

    @property
    def is_autofiltered(self) -> bool:
        return self.filter == AUTOFILTERED

    @property
    def is_round(self) -> bool:
        return self.round is not None

    @property
    def is_table(self) -> bool:
        """Whether the config is `<task>_scores` or `<task>_verdicts`, which are no splits."""
        return self.by in TABLES

    @property
    def is_tested_on(self) -> bool:
        """Whether the selected rows are the test set, and not what the model learns from."""
        return self.rule.held_out is not None

    @property
    def order(self) -> tuple[int, int, str]:
        """The sort key of every table. A selection comes just before its filtered forms."""
        place = _ORDER.index(self.by if self.by in _ORDER else None)
        return place, self.round or 0, str(self)


RANDOM, HARDEST = Selection(CONTROL), Selection("loss")


def config_rules() -> list[str]:
    """The rules that `build` can store, beside the hardest by each score."""
    return [name for name, rule in RULES.items() if rule.is_config]


def parse_config(config: str) -> tuple[str, Selection]:
    """Splits `sst2_loss` into its task and its selection.

    A task's name may have underscores, and a score's may not. The tables `<task>_scores` and
    `<task>_verdicts` parse like selections.
    """
    whole = Selection.parse(str(config))
    task, _, by = whole.by.rpartition("_")
    if not (task and by):
        raise HardBenchError(
            f"{config!r} is no config. Give a task and one of _loss, _gradnorm, _random or "
            "_scores, for example: sst2_loss"
        )
    return task, Selection(by, whole.filter)


def require_score_name(name: str) -> None:
    """Refuses a name for a user's score that a config's name could not tell from something else."""
    rules = [Selection(rule).title for rule in RULES]
    taken = (*FILTERS, *TABLES, *filter(str.isalnum, rules), "row", "label")
    if name in taken or Selection(name).is_round or not re.fullmatch("[a-z][a-z0-9]*", name):
        raise HardBenchError(
            f"{name!r} cannot name a score, because it becomes the end of a config's name. Use "
            "lower-case letters and digits, starting with a letter, and none of: "
            f"{', '.join(taken)}, round1, round2 and so on."
        )


@dataclass(frozen=True, eq=False)
class Ranking:
    """Rows in the order of one rule, sorted once for any number of filters."""

    rows: Ints
    labels: Ints

    def walk(self, k: int, dropped: Mask) -> tuple[Ints, Ints]:
        """Each label's first k rows that are not dropped, and the dropped ones on the way there."""
        top = self.rows[: _depth(k, self.labels, dropped) * (int(self.labels.max()) + 1)]
        top = top[np.argsort(self.labels[top], kind="stable")]
        labels, kept = self.labels[top], ~dropped[top]
        kept_before: Ints = np.cumsum(kept) - kept
        kept_before -= kept_before[np.searchsorted(labels, labels)]
        chosen, passed = kept & (kept_before < k), ~kept & (kept_before < k)
        return top[chosen][np.argsort(kept_before[chosen], kind="stable")], top[passed]


@dataclass(frozen=True, eq=False)
class Selected:
    # Positions in the source's training set, going round the labels from the first-ranked down.
    rows: Ints
    # The rows that the filter passed over.
    dropped: Ints
    # The rule's order, as far down as it was needed.
    ranking: Ranking
    # Training rows that stand in for the test set, if any do.
    held_out: Ints | None = None


def select_rows(
    selection: Selection, scores: Scores, k: int, evidence: Evidence | None = None, draw: int = 0
) -> Selected:
    """Selects k rows of each label. A row that the filter drops is replaced by the next.

    `draw` tells a random rule's samples apart, and draw 0 is `<task>_random`.
    """
    rule, labels, evidence = selection.rule, scores.labels, evidence or Evidence()
    # A learnable split of completions is for training on, so it never keeps a rejected row.
    is_screened = selection.is_learnable and evidence.exchanges
    if (by := selection.filter or (REVIEWED if is_screened else None)) is None:
        rows = rule.rank(scores, evidence, k, draw)
        held_out = rule.held_out(scores) if rule.held_out else None
        return Selected(rows, rows[:0], Ranking(rows, labels), held_out)
    dropped = FILTERS[by](evidence)
    if dropped is None or not rule.is_config:
        raise HardBenchError(f"There is no split {selection} here. Try {selection.by}.")
    ranking = Ranking(rule.rank(scores, evidence, _depth(k, labels, dropped), draw), labels)
    return Selected(*ranking.walk(k, dropped), ranking)


def require_config(workspace: Workspace, scores: Scores, by: str, task: str) -> None:
    """Refuses a name that is neither one of these scores nor a rule that `build` can store."""
    if by in (*scores.names, *config_rules()):
        return
    if Selection(by).is_round:
        config = f"{task}_loss"
        raise HardBenchError(
            f"{task}_{by} is a round. Only `rounds` makes one, and no verdict changes it. Later "
            f"rounds leave out the rows that you reject in: {workspace.command('review', config)}"
        )
    flags = ["--score", by if by in (*LOGIT_SCORES, *EPOCH_SCORES) else "NAME"]
    if by in EPOCH_SCORES:
        flags += ["--epochs", str(FEWEST_EPOCHS)]
    flags = {"gradnorm": ["--no-loss-only"], IFD: ["--learnable"]}.get(by, flags)
    again = workspace.command("regenerate", task, *flags)
    raise HardBenchError(
        f"The {scores.origin.edition} edition of {task} has no score {by!r}. Choose from "
        f"{', '.join(scores.names)}, or run: {again}"
    )


def _depth(k: int, labels: Ints, dropped: Mask) -> int:
    """How far down a label's ranking k kept rows can reach."""
    return k + int(np.bincount(labels[dropped], minlength=1).max())
