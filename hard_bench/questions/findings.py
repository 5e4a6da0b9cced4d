"""What `hard-bench questions` finds in some results, as text, a page and the harness's samples."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from hard_bench.errors import HardBenchError, warn
from hard_bench.harness.graded import Answers
from hard_bench.harness.keys import changed_keys, digests
from hard_bench.progress import counted, listed, named, say
from hard_bench.questions.held_out import Check, check_choice
from hard_bench.questions.rating import ENOUGH_MODELS, Grid, rate_questions
from hard_bench.records.logs import KEYS_LOG, Log
from hard_bench.records.verdicts import Verdict, standing
from hard_bench.records.workspace import Workspace
from hard_bench.results.estimates import RATIO
from hard_bench.results.pages import render
from hard_bench.results.plots import draw, series_of
from hard_bench.results.tables import Number, Table

_QUESTION = ["task", "question"]
_SUSPECTS, _PRINTED_SUSPECTS, _BEST_MODELS = 50, 10, 10


@dataclass(frozen=True, eq=False)
class Findings:
    """The rated questions, with the answers that they were rated from."""

    answers: pd.DataFrame
    # A row for each question, with its ratings, position, text, key and choices.
    questions: pd.DataFrame
    # The most doubtful of those that no person has judged yet.
    suspects: pd.DataFrame
    # Each model's score on the whole test, the best first.
    totals: pd.Series
    check: Check | None

    @classmethod
    def of(
        cls, read: Answers, workspace: Workspace, tasks: Sequence[str], k: int, seed: int
    ) -> Self:
        """Rates the questions of the named tasks and groups, or of all, as one test."""
        verdicts = standing(Log(workspace, KEYS_LOG, Verdict).read())
        seen = {bytes.fromhex(each.content) for each in verdicts if each.kind == "person"}
        judged = read.questions[[digest in seen for digest in digests(read.questions)]]
        if keys := changed_keys(read, workspace):
            say(f"People's verdicts corrected or dropped {counted(len(keys), 'question')}.")
            read = read.with_keys(keys)
        answers = read.frame[read.frame["task"].isin(_tasks_to_rate(read, tasks))]
        questions = read.questions.merge(rate_questions(answers, k, seed))
        is_open = ~questions.set_index(_QUESTION).index.isin(judged.set_index(_QUESTION).index)
        suspects = questions[is_open].query("suspicion > 0").nlargest(_SUSPECTS, "suspicion")
        grid, rows, _ = Grid.of(answers)
        totals = pd.Series(grid.totals[rows]).groupby(answers["model"].array, observed=True).first()
        totals = totals.sort_values(ascending=False, kind="stable")
        return cls(answers, questions, suspects, totals, check_choice(grid, k, seed))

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
                "doubtful key": listed([_name(each)]),
                "suspicion": Number(each["suspicion"], RATIO),
                "key": listed([each["key"]]) if each["key"] else None,
                "best models say": listed([said]) if (said := each.get("best_answer")) else None,
            }
            for each in records(self.suspects[:_PRINTED_SUSPECTS])
        ]
        return "\n\n".join(filter(None, [*parts, Table("suspects", rows).to_text()]))

    def to_page(self, review_command: str) -> str:
        plot = self.check and draw(self.check.plot, series_of([self.check.plot]))["svg"]
        given = self.answers.merge(self.suspects[_QUESTION])
        suspects = [
            each | {"name": _name(each), "answers": self._best_answers(given, each)}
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
        # The harness logs the wrong doc_id for a list that is not sorted.
        hard = self.questions[self.questions["hard"]].groupby("task")["position"]
        return {task: sorted(places.tolist()) for task, places in hard}

    def _best_answers(self, given: pd.DataFrame, question: dict[str, Any]) -> Table:
        """The answers of the best models that were asked, the most common first."""
        own = given.query("task == @question['task'] and question == @question['question']")
        own = own.set_index("model").reindex(self.totals.index).dropna(subset="correct")
        own = own[:_BEST_MODELS]
        alike = own.groupby(["answer", "correct"], observed=True, dropna=False, sort=False)
        rows = [
            {
                "answer": None if pd.isna(answer) else answer,
                "marked": {0: "wrong", 1: "right"}.get(correct, f"{correct:.2f}"),
                "best models": ", ".join(same.index),
                "count": len(same),
            }
            for (answer, correct), same in alike
        ]
        return Table("answers", sorted(rows, key=lambda row: -row["count"]))


def harness_tasks(read: Answers, samples: dict[str, list[int]]) -> str:
    """The value of `lm_eval --tasks` with which only these samples are answered."""
    names, covered = [], set[str]()
    for group, tasks in sorted(read.groups.items(), key=lambda each: -len(each[1])):
        own = set(tasks) & set(samples)
        if own == set(tasks) and not own & covered:
            names.append(group)
            covered |= own
        elif own and (lacking := [task for task in tasks if task not in samples]):
            warn(
                f"No question of {named(lacking, 'or')} was chosen, and --tasks {group} would "
                "answer all of theirs. Name the tasks as the command below does."
            )
    return shlex.quote(",".join([*names, *(task for task in samples if task not in covered)]))


def _tasks_to_rate(read: Answers, wanted: Sequence[str]) -> list[str]:
    """The wanted tasks whose metric says how right an answer is."""
    tasks = [task for name in wanted or read.metrics for task in read.groups.get(name, [name])]
    if unknown := [name for name in wanted if name not in {*read.groups, *read.metrics}]:
        known = listed([*read.groups, *filter(None, read.metrics)], 20) or "no names of tasks"
        raise HardBenchError(f"There is no task {listed(unknown)}. The results have {known}.")
    tasks = [task for task in dict.fromkeys(tasks) if task in read.metrics]
    beyond = set(read.frame["task"][~read.frame["correct"].between(0, 1)])
    unfit = [task for task in tasks if task in beyond | read.lower_is_better]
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
        say(f"Answers are marked by {listed(sorted(metrics))}.")
    return tasks


def records(questions: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as dicts, with None for whatever is not known."""
    return questions.astype(object).where(questions.notna(), None).to_dict("records")


def _name(question: dict[str, Any]) -> str:
    """A log's question goes by its doc_id, and a table's by its own name."""
    name = question["question"] if question["position"] is None else f"#{question['position']}"
    return f"{question['task']} {name}".strip()
