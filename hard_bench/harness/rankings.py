"""Which model is better on each task and group of some logs, and whether that exceeds noise."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from hard_bench.grouping import grouped
from hard_bench.harness.graded import Answers, marks_of, metrics_named
from hard_bench.harness.log_runs import Keys, TaskRun
from hard_bench.progress import listed, named, printable
from hard_bench.results.boards import Board, Entry
from hard_bench.results.estimates import NUMBER, SHARE, Outcomes, Unit, mean_of, rows_needed
from hard_bench.results.tables import Json, Number, Table

# More models are compared only with the leader and with their neighbours.
_MOST_FOR_ALL_PAIRS = 6
# If all models answered this share of the questions, one ranking on those does for them all.
_NEARLY_ALL = 0.9

# By a model's name, its run of each task.
Entrants = Mapping[str, Sequence[TaskRun]]


@dataclass(frozen=True)
class _Subject:
    """A task or a group, under one metric."""

    name: str
    metric: str
    entrants: Entrants
    by_size: bool = True
    # Whether a group's ranking takes it in.
    is_part: bool = False

    @cached_property
    def unit(self) -> Unit:
        runs = [run for own in self.entrants.values() for run in own]
        values = np.concatenate([run.values[self.metric] for run in runs])
        unit = SHARE if np.nanmin(values) >= 0 and np.nanmax(values) <= 1 else NUMBER
        return replace(unit, higher_is_better=not runs[0].is_lower_better(self.metric))

    @cached_property
    def tasks(self) -> set[str]:
        return {run.task for run in next(iter(self.entrants.values()))}

    def joined(self, name: str, runs: Sequence[TaskRun], kinds: Sequence[bool]) -> Self:
        """With a later command's runs. Of a model's two, the one with more questions counts."""
        both = runs, self.entrants.get(name, ())
        larger = max(both, key=lambda own: sum(len(run.questions) for run in own))
        entrants = {**self.entrants, name: larger}
        return replace(self, entrants=entrants, by_size=self.by_size and True in kinds)

    def values(self, entrants: Entrants, keys: Keys | None = None) -> pd.DataFrame:
        """The metric, with tasks and questions down and models across."""
        tasks = {}
        for runs in zip(*entrants.values(), strict=True):
            marked = (run.with_keys(keys) if keys else run for run in runs)
            columns = (pd.Series(run.values[self.metric], run.questions) for run in marked)
            tasks[runs[0].task] = pd.concat(columns, axis="columns", keys=entrants, sort=False)
        return pd.concat(tasks, names=["task", "question"])

    def board(self, values: pd.DataFrame) -> Board:
        tasks = [part.to_numpy() for _, part in values.groupby("task", sort=False)]
        entries = []
        for column, name in enumerate(values):
            own = (task[~np.isnan(task[:, column]), column] for task in tasks)
            logged = [
                Outcomes(rows[None], self.unit, False, weight=len(rows) if self.by_size else 1)
                for rows in own
                if len(rows)
            ]
            if logged:
                scores = {self.name: mean_of(logged).value}
                entries.append(Entry(printable(name), scores, logged=logged))
        return Board(self.name, (self.name,), tuple(entries))


@dataclass(frozen=True, eq=False)
class Ranking:
    """Some models' scores on one task or group. They are ranked if they can be paired."""

    subject: _Subject
    # How they were asked, where the logs have other ways too.
    marks: Sequence[str]
    board: Board
    is_paired: bool
    # Each model's score on all the questions that it answered, which is the harness's own.
    whole: Board
    # After people have corrected keys or dropped questions.
    reviewed: Board | None
    notes: Sequence[str]

    def to_text(self) -> str:
        words = [self.subject.name, self.subject.metric.removesuffix(",none"), *self.marks]
        parts = []
        for board in filter(None, (self.board, self.reviewed)):
            title = ", ".join(words if board is self.board else [*words, "after review"])
            lines = [printable(title), self._scores(board).to_text()]
            if self.is_paired and board.verdict:
                if not self.subject.is_part:
                    lines += ["", _pairs(board).to_text()]
                lines.append(f"{board.verdict.sentence}.")
            parts.append("\n".join(lines))
        return "\n\n".join(parts)

    def to_dict(self) -> Json:
        return {
            "task": self.subject.name,
            "metric": self.subject.metric,
            "asked_with": self.marks,
            "is_paired": self.is_paired,
            **self._figures(self.board),
            "after_review": self.reviewed and self._figures(self.reviewed),
            "notes": self.notes,
        }

    def _figures(self, board: Board) -> Json:
        verdict = board.verdict if self.is_paired else None
        return {
            "models": self._scores(board),
            "differences": _pairs(board) if verdict else [],
            "could_be_first": verdict and verdict.could_be_first,
        }

    def _scores(self, board: Board) -> Table:
        sizes = {entry.name: _size(entry) for entry in self.whole.entries}
        rows = []
        for place, entry in enumerate(board.ranked):
            name = entry.name
            row: Json = {"model": name, "questions": _size(entry), "score": mean_of(entry.logged)}
            if self.is_paired:
                row["rank"] = board.places[name]
                if board.intervals:
                    row["at best"], row["at worst"] = board.intervals[place]
                if board is self.reviewed:
                    row["rank before"] = self.board.places[name]
                elif sizes[name] > _size(entry):
                    row["on all its questions"] = Number(self.whole.means[name], board.unit)
            rows.append(row)
        return Table("scores", rows)


def _size(entry: Entry) -> int:
    return sum(task.values.shape[1] for task in entry.logged)


def _pairs(board: Board) -> Table:
    rows = []
    for (ahead, first), (behind, second) in combinations(enumerate(board.ranked), 2):
        if len(board.ranked) <= _MOST_FOR_ALL_PAIRS or ahead in (0, behind - 1):
            lead = board.lead(first, second)
            row: Json = {"model": first.name, "minus": second.name, "difference": lead}
            row["exceeds noise"] = "yes" if lead.exceeds_noise else "no"
            if not lead.exceeds_noise and (needed := rows_needed(first.logged, second.logged)):
                row["questions needed"] = max(needed, _size(first) + 1)
            rows.append(row)
    return Table("differences", rows)


@dataclass(frozen=True, eq=False)
class Rankings:
    """All that `compare` says of some logs. `keys` has people's changes to the questions."""

    answers: Answers
    metric: str | None
    keys: Keys

    @cached_property
    def found(self) -> list[Ranking]:
        """The parts of groups come first, so that a terminal ends on the groups."""
        subjects = sorted(self._subjects, key=lambda subject: not subject.is_part)
        return [ranking for subject in subjects for ranking in self._rank(subject)]

    def notes(self) -> list[str]:
        notes = [*self.answers.notes, *self._settled[1]]
        notes += [note for each in self.found for note in each.notes]
        shown = {subject.metric for subject in self._subjects}
        others = (key for keys in self.answers.offered.values() for key in keys if key not in shown)
        if not self.metric and (names := list(dict.fromkeys(k.split(",")[0] for k in others))):
            notes.append(f"--metric can also be {listed(names)}.")
        ranked, marked = {subject.name for subject in self._subjects}, self.answers.metrics.keys()
        for log in self.answers.commands:
            for group, tasks in log.groups.items():
                if log.scores(group) and group not in ranked and marked & tasks:
                    notes.append(f"Left out {group}, which has no mean of this metric.")
        return list(map(printable, dict.fromkeys(notes)))

    @cached_property
    def _settled(self) -> tuple[Keys, list[str]]:
        return self.answers.settled(self.keys)

    @cached_property
    def _subjects(self) -> list[_Subject]:
        runs = grouped(self.answers.runs.items(), lambda each: each[0][0])
        groups = [*self._groups(), *self._whole_table()]
        tasks = [
            _Subject(task or "all questions", key, {name: [run] for (_, name), run in runs[task]})
            for task, keys in self.answers.matching(self.metric).items()
            for key in keys
        ]
        taken_in = [(group.metric, group.tasks) for group in groups]
        return [
            replace(each, is_part=any(k == each.metric and each.tasks < t for k, t in taken_in))
            for each in (*tasks, *sorted(groups, key=lambda group: len(group.tasks)))
        ]

    def _whole_table(self) -> Iterator[_Subject]:
        """The tasks of plain tables as one group."""
        runs = {place: run for place, run in self.answers.runs.items() if not run.log}
        tasks = list(dict.fromkeys(task for task, _ in runs))
        if len(tasks) > 1 and tasks[0] in self.answers.metrics:
            unasked = pd.Index([], dtype=object), {"correct": np.empty(0)}, {"correct": ()}
            entrants = {
                name: [runs.get((task, name)) or TaskRun(task, *unasked) for task in tasks]
                for name in dict.fromkeys(name for _, name in runs)
            }
            yield _Subject("all tasks", "correct", entrants)

    def _groups(self) -> Iterable[_Subject]:
        """Each group with the models that ran it, and the kind of mean that gives their scores."""
        found: dict[tuple[str, ...], _Subject] = {}
        for log, own in self.answers.commands.items():
            sizes = {task: len(run.questions) for task, (_, run) in own.items()}
            for group, members in log.groups.items():
                for key in metrics_named(self.metric, list(log.scores(group))):
                    tasks = sorted(task for task in members if key in log.scores(task))
                    has_all = all(task in own and key in own[task][1].values for task in tasks)
                    if has_all and (kinds := log.weighs_by_size(group, key, sizes)):
                        subject = found.get((group, key, *tasks), _Subject(group, key, {}))
                        names, runs = zip(*(own[task] for task in tasks), strict=True)
                        found[group, key, *tasks] = subject.joined(max(names, key=len), runs, kinds)
        return found.values()

    def _rank(self, subject: _Subject) -> Iterator[Ranking]:
        ways = _asked_alike(subject.entrants)
        wordings = [next(iter(entrants.values()))[0].wording for entrants in ways]
        for entrants, marks in zip(ways, marks_of(wordings), strict=True):
            values = subject.values(entrants)
            changed = values.index.isin(list(self.keys))
            reviewed = subject.values(entrants, self._settled[0]) if changed.any() else values
            whole = subject.board(values)
            for names, shared in _shared_questions(values.notna()):
                is_paired = shared is not None
                rows = np.ones(len(values), bool) if shared is None else shared
                after = reviewed.loc[rows, names].dropna(how="any" if is_paired else "all")
                yield Ranking(
                    subject,
                    marks,
                    subject.board(values.loc[rows, names]),
                    is_paired,
                    whole,
                    subject.board(after) if (changed & rows).any() else None,
                    list(_notes(subject, values[names], shared)),
                )


def _asked_alike(entrants: Entrants) -> list[Entrants]:
    """The models in sets whose prompts differ at most by chat template or by demonstrations."""

    def is_alike(run: TaskRun, other: TaskRun) -> bool:
        has_chat = any(each.conditions.get("chat template") for each in (run, other))
        may_differ = run.wording == other.wording and (has_chat or run.wording.get("shots"))
        return bool(may_differ) or run.same_prompts(other)[2]

    ways: list[dict[str, Sequence[TaskRun]]] = []
    # The largest run of a set stands for it, since it has the most prompts to compare.
    for name, runs in sorted(entrants.items(), key=lambda each: -len(each[1][0].questions)):
        fitting = (way for way in ways if all(map(is_alike, runs, next(iter(way.values())))))
        if way := next(fitting, None):
            way[name] = runs
        else:
            ways.append({name: runs})
    return list(ways)


def _shared_questions(answered: pd.DataFrame) -> Iterator[tuple[list[str], np.ndarray | None]]:
    """Each set of models that can be ranked, with the questions that they all answered.

    A short trial does not shrink the others' ranking: it gets one of its own, beside them.
    The models that are in no ranking come last, with None.
    """
    masks = answered.to_numpy().T
    sets = sorted({mask.tobytes(): mask for mask in masks}.values(), key=lambda mask: -mask.sum())
    common = masks.all(axis=0)
    sets = [common] if common.sum() >= _NEARLY_ALL * sets[0].sum() else [*sets, common]
    ranked: list[set[str]] = []
    for rows in sets:
        names = list(answered.columns[masks[:, rows].all(axis=1)])
        if rows.any() and len(names) > 1 and not any(set(names) <= each for each in ranked):
            ranked.append(set(names))
            yield names, rows
    if alone := [name for name in answered if not any(name in each for each in ranked)]:
        yield alone, None


def _notes(subject: _Subject, values: pd.DataFrame, shared: np.ndarray | None) -> Iterator[str]:
    """What a reader must know of how the models in `values` were paired, or why they were not."""
    first, *others = names = list(values.columns)
    if shared is None:
        if len(subject.entrants) > 1:
            yield f"Not paired, for other prompts, shots or questions: {listed(names)}."
        return
    if len(names) < len(subject.entrants):
        yield "Runs with other prompts, shots or questions have tables of their own."
    runs = subject.entrants
    differing = [(fact, name) for name in others for fact in _differences(runs[first], runs[name])]
    for fact, found in grouped(differing, lambda each: each[0]).items():
        paired = named([first, *(name for _, name in found)], "and")
        yield f"{paired} are paired, though their runs differ in the {fact}."
    if more := list(values.columns[values.count() > shared.sum()]):
        yield (
            f"{named(more, 'and')} answered more questions than another model. A ranking with that "
            "model counts only the questions that all answered."
        )
    # --limit asks a task's first questions, and any others were picked with --samples.
    if any(max(r.positions, default=-1) >= len(r.questions) for n in names for r in runs[n]):
        whose = f"the errors of {named(more, 'or')}" if more else "some models' errors"
        yield (
            f"Some runs asked only questions that were picked with --samples. If {whose} picked "
            "them, as in `hard-bench questions`, the ranking on them is unfair to those models."
        )


def _differences(ours: Sequence[TaskRun], theirs: Sequence[TaskRun]) -> list[str]:
    facts = []
    for run, other in zip(ours, theirs, strict=True):
        own = [key for key, value in run.conditions.items() if other.conditions[key] != value]
        if not ({"chat template", "few-shot seed"} & set(own) or run.same_prompts(other)[2]):
            own.append("demonstrations" if run.wording["shots"] else "text of the prompts")
        facts += own
    return list(dict.fromkeys(facts))
