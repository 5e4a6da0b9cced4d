"""What `hard-bench questions` finds in some results, as text, a page and the harness's samples."""

import shlex
from collections.abc import Sequence
from typing import Any

import pandas as pd

from hard_bench.errors import HardBenchError, warn
from hard_bench.grouping import grouped
from hard_bench.harness.graded import Answers
from hard_bench.harness.keys import changed_keys, rulings
from hard_bench.progress import counted, listed, named, say
from hard_bench.questions.held_out import check_choice
from hard_bench.questions.rating import ENOUGH_MODELS, Ratings
from hard_bench.records.workspace import Workspace
from hard_bench.results.estimates import RATIO
from hard_bench.results.pages import render
from hard_bench.results.plots import draw, series_of
from hard_bench.results.tables import Number, Table

SUSPECTS, _PRINTED_SUSPECTS = 50, 10


class Findings:
    """The questions of some tasks and groups, or of all, rated as one test."""

    def __init__(
        self, read: Answers, workspace: Workspace, tasks: Sequence[str], k: int, seed: int
    ) -> None:
        self.decided = rulings(read, workspace)
        if keys := changed_keys(read, self.decided):
            say(f"People's verdicts corrected or dropped {counted(len(keys), 'question')}.")
            read = read.with_keys(keys)
        self._ratings = ratings_of(read, tasks)
        self.totals = self._ratings.totals
        # Each has its ratings, position, text, key and choices.
        self.questions = read.questions.merge(self._ratings.with_hard(k, seed))
        is_open = ~self.questions.set_index(["task", "question"]).index.isin(list(self.decided))
        doubtful = self.questions[is_open].query("suspicion > 0")
        self.suspects = doubtful.sort_values("suspicion", ascending=False, kind="stable")[:SUSPECTS]
        self.check = check_choice(self._ratings.grid, k, seed)

    @property
    def summary(self) -> list[str]:
        """What was rated and chosen, in a few sentences."""
        errors, hard = self.questions["error_rate"], self.questions["hard"]
        sentences = [
            f"Rated {counted(len(errors), 'question')} from {counted(len(self.totals), 'model')}.",
            f"All models got {(errors == 0).sum():,} right, and {(errors == 1).sum():,} wrong.",
            f"Chose {counted(hard.sum(), 'hard question')}, with an error rate of "
            f"{errors[hard].mean():.1%} against {errors.mean():.1%} on the whole test.",
            "They are unfair to these models, whose errors chose them, so rank only new ones.",
        ]
        if not self.check:
            sentences.append(
                f"They were not checked on held-out models. That takes {ENOUGH_MODELS} models that "
                "answered most of the test, and a k below the number of questions."
            )
        if (best := self.totals.iloc[0]) < 0.5:
            sentences.append(
                f"The best model scores only {best:.0%}, so most suspects will be its own mistakes."
            )
        return sentences

    def to_text(self) -> str:
        parts = ["\n".join(self.summary)]
        if self.check:
            parts += [self.check.table.to_text(), "\n".join(self.check.table.caption)]
        rows = [
            {
                "doubtful key": listed([name_of(each)]),
                "suspicion": Number(each["suspicion"], RATIO),
                "key": listed([each["key"]]) if each["key"] else None,
                "best models say": listed([said]) if (said := each.get("best_answer")) else None,
            }
            for each in records(self.suspects[:_PRINTED_SUSPECTS])
        ]
        return "\n\n".join(filter(None, [*parts, Table("suspects", rows).to_text()]))

    def to_page(self, review_command: str) -> str:
        plot = self.check and draw(self.check.plot, series_of([self.check.plot]))["svg"]
        suspects = [
            each | {"name": name_of(each), "answers": self._best_answers(each)}
            for each in records(self.suspects)
        ]
        context = {"findings": self, "plot": plot, "suspects": suspects, "review": review_command}
        return render(__package__, "questions.html.jinja", **context)

    def to_export(self) -> pd.DataFrame:
        """The questions without the columns that the results had nothing for."""
        known = self.questions[["task", "position", "text", "key", "choices"]]
        empty = [name for name, cells in known.items() if set(cells.dropna()) <= {"", ()}]
        return self.questions.drop(columns=empty)

    def samples(self) -> dict[str, list[int]]:
        """The hard questions' places in their tasks, as `lm_eval --samples` takes them."""
        if self.questions["position"].isna().any():
            raise HardBenchError(
                "--samples needs each question's place in its task, which a table does not give. "
                "Give the logs of lm_eval alone, or use --export and its column named hard."
            )
        if (is_shared := self.questions.duplicated(["task", "position"])).any():
            raise HardBenchError(
                f"The logs have different questions at one place of "
                f"{self.questions['task'][is_shared.idxmax()]}, so its data changed between runs. "
                "For --samples, name only the logs that were made with today's data."
            )
        hard = self.questions[self.questions["hard"]].groupby("task")["position"]
        if lacking := sorted(set(self.questions["task"]) - set(hard.groups)):
            warn(
                f"No question of {named(lacking, 'or')} was chosen, and lm_eval would answer all "
                "of theirs. Name the tasks as the command below does."
            )
        # The harness logs the wrong doc_id for a list that is not sorted.
        return {task: sorted(places.tolist()) for task, places in hard}

    def _best_answers(self, question: dict[str, Any]) -> Table:
        """What the best models answered, the most common first."""
        best = self._ratings.best_answers(question["task"], question["question"])
        alike = best.groupby(["answer", "correct"], observed=True, dropna=False, sort=False)
        rows = [
            {
                "answer": None if pd.isna(answer) else answer,
                "marked": {0: "wrong", 1: "right"}.get(correct, f"{correct:.2f}"),
                "best models": ", ".join(same["model"]),
                "count": len(same),
            }
            for (answer, correct), same in sorted(alike, key=lambda each: -len(each[1]))
        ]
        return Table("answers", rows)


def harness_tasks(read: Answers, samples: dict[str, list[int]]) -> str:
    """The value of `lm_eval --tasks` with which only these samples are answered."""
    names, covered = [], set[str]()
    for group, tasks in sorted(read.groups.items(), key=lambda each: -len(each[1])):
        # The harness knows a group such as a::b only as a part of a.
        if "::" not in group and set(tasks) <= set(samples) - covered:
            names.append(group)
            covered.update(tasks)
    return shlex.quote(",".join([*names, *(task for task in samples if task not in covered)]))


def ratings_of(read: Answers, wanted: Sequence[str]) -> Ratings:
    """Rates those of the wanted tasks, or of all, whose metric says how right an answer is."""
    for note in dict.fromkeys(read.notes):
        say(note)
    members = {task: [task] for task in read.metrics} | read.groups
    members = {name: own for name, own in members.items() if read.metrics.keys() & own}
    if unknown := [name for name in wanted if name not in members]:
        known = listed(list(filter(None, members)), 20) or "none, so leave out --task"
        raise HardBenchError(f"There is no task {listed(unknown)} to rate. Choose from: {known}.")
    tasks = [task for task in read.metrics if any(task in members[n] for n in wanted or [task])]
    runs = grouped(read.runs.values(), lambda run: run.task)
    beyond = set(read.frame["task"][~read.frame["correct"].between(0, 1)])
    unfit = [t for t in tasks if t in beyond or runs[t][0].is_lower_better(read.metrics[t])]
    fault = (
        f"In {listed(unfit)}, the metric is not 1 for a right answer and 0 for a wrong one. "
        "Choose one that is with --metric, such as acc."
    )
    if unfit == tasks:
        raise HardBenchError(fault)
    if unfit:
        warn(f"{fault} Those questions are left out.")
    tasks = [task for task in tasks if task not in unfit]
    if metrics := {read.metrics[task].removesuffix(",none") for task in tasks} - {"correct"}:
        say(f"Answers are marked by {named(sorted(metrics), 'and')}.")
    if mixed := [t for t in tasks if any(run.wording != runs[t][0].wording for run in runs[t])]:
        warn(
            f"The runs of {listed(mixed)} differ in their prompts or shots. Each counts as a model "
            "here, and `hard-bench compare` tells them apart. To rate one kind, name only its logs."
        )
    if (answers := read.frame[read.frame["task"].isin(tasks)]).empty:
        raise HardBenchError("All these questions were dropped in review, so none can be rated.")
    return Ratings(answers)


def records(questions: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as dicts, with None for whatever is not known."""
    return questions.astype(object).where(questions.notna(), None).to_dict("records")


def name_of(question: dict[str, Any]) -> str:
    """A log's question goes by its doc_id, and a table's by its own name."""
    name = question["question"] if pd.isna(question["position"]) else f"#{question['position']}"
    return f"{question['task']} {name}".strip()
