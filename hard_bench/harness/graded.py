"""Many models' graded answers as one tidy frame, from the harness's logs or from plain tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.harness.log_runs import Question, RunReader, TaskRun
from hard_bench.harness.logs import Log, digest, is_log, results_files
from hard_bench.progress import listed, named, printable, progress
from hard_bench.results.methods import unused_name

# A task and a model's name.
Place = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Answers:
    """What some models answered, with one metric for each task."""

    runs: Mapping[Place, TaskRun]
    # By task and question.
    texts: Mapping[tuple[str, str], Question]
    # By task, as in `acc,none`. A task that lacks the wanted metric is left out.
    metrics: Mapping[str, str]
    # What a reader should know of the logs.
    notes: Sequence[str]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each model and question: `model`, `task`, `question`, `correct` and `answer`.

        `correct` is the metric's value. An answer is a choice's text, or what the model wrote.
        """
        runs = {place: run for place, run in self.runs.items() if place[0] in self.metrics}
        sizes = [len(run.questions) for run in runs.values()]
        own = [(run, self.metrics[run.task]) for run in runs.values()]
        frame = pd.DataFrame(
            {
                "model": _categories([model for _, model in runs]).repeat(sizes),
                "task": _categories([task for task, _ in runs]).repeat(sizes),
                "question": _categories(*(run.questions for run, _ in own)),
                "correct": np.concatenate([run.values[metric] for run, metric in own]),
                "answer": _categories(*(run.answers[key] for run, key in own)),
            }
        )
        return frame.dropna(subset="correct").reset_index(drop=True)

    @cached_property
    def questions(self) -> pd.DataFrame:
        """A row for each question: `task`, `question`, `position`, `text`, `key` and `choices`."""
        positions: dict[tuple[str, str], int] = {}
        for run in sorted(self.runs.values(), key=lambda run: -len(run.questions)):
            for question, position in zip(run.questions, run.positions, strict=False):
                positions.setdefault((run.task, question), position)
        right = self.frame[self.frame.correct == 1].drop_duplicates(["task", "question"])
        accepted = {(row.task, row.question): row.answer for row in right.itertuples()}
        rows = []
        for place, (text, key, choices) in self.texts.items():
            if place[0] in self.metrics:
                # A logged key of 2 may be a choice's place or its text. A right answer tells.
                if choices and self.metrics[place[0]].startswith("acc"):
                    key = accepted.get(place, key)
                rows.append((*place, positions.get(place), text, key, choices))
        columns = ["task", "question", "position", "text", "key", "choices"]
        return pd.DataFrame(rows, columns=columns).astype({"position": "Int64"})

    @cached_property
    def logs(self) -> list[Log]:
        return list(dict.fromkeys(run.log for run in self.runs.values() if run.log))

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """Each group's tasks."""
        return {group: tasks for log in self.logs for group, tasks in log.groups.items()}

    @cached_property
    def lower_is_better(self) -> set[str]:
        """The tasks whose metric is such as an error."""
        runs = (run for run in self.runs.values() if run.task in self.metrics)
        return {run.task for run in runs if run.is_lower_better(self.metrics[run.task])}

    @cached_property
    def offered(self) -> dict[str, list[str]]:
        """By task, the metrics that all its runs have for each question."""
        by_task = grouped(self.runs.values(), lambda run: run.task)
        return {
            task: [key for key in runs[0].values if all(key in run.values for run in runs)]
            for task, runs in by_task.items()
        }

    def matching(self, wanted: str | None) -> dict[str, list[str]]:
        """By task, the metrics that a metric's name, a filter's name or both stand for.

        With no name, that is the task's first metric, under each of its filters.
        """
        found = {}
        for task, keys in self.offered.items():
            name = wanted or (keys[0].partition(",")[0] if keys else "")
            found[task] = [key for key in keys if name in (key, *key.split(",", 1))]
        return {task: keys for task, keys in found.items() if keys}


def read_answers(
    paths: Sequence[Path], metric: str | None = None, with_own_tasks: bool = True
) -> Answers:
    """Reads the folders and files that `lm_eval --log_samples` wrote, and plain tables.

    Raises:
        HardBenchError: A log is not whole, logs differ in a task's version, or none has the metric.
    """
    tables = list({path.resolve(): path for path in paths if not is_log(path)}.values())
    files = results_files([path for path in paths if is_log(path)])
    logs = sorted(map(Log.read, files), key=lambda log: log.date)
    wanted = [(log, task) for log in logs for task in log.configs]
    wanted = [(log, task) for log, task in wanted if with_own_tasks or task not in log.stamped]
    if not wanted and not tables:
        raise HardBenchError(
            f"There are no results of lm_eval in {listed(paths)}. Make some with: lm_eval --model "
            "hf --model_args pretrained=distilgpt2 --tasks arc_easy --log_samples --output_path "
            "results"
        )
    reader = RunReader()
    notes: list[str] = []
    runs = _whole_runs(reader, wanted, notes)
    _refuse_mixed_versions(runs)
    places = _name_runs(runs, notes)
    for path in tables:
        for model, run in reader.read_table(path):
            if (run.task, model) in places or any(run.task in log.configs for log in logs):
                raise HardBenchError(
                    f"{path} has answers of {listed([model])} to a task that another file has "
                    "too. Put all the answers to a task into one table, or leave one file out."
                )
            places[run.task, model] = run
    answers = Answers(places, reader.questions, {}, notes)
    metrics = {task: keys[0] for task, keys in answers.matching(metric).items()}
    if lacking := [task for task in answers.offered if task not in metrics]:
        reason = _why_lacking(answers, lacking, metric)
        if not metrics:
            raise HardBenchError(reason)
        notes.append(f"Left out: {reason}")
    return replace(answers, metrics=metrics)


def _categories(*parts: Collection[Any]) -> pd.Categorical:
    codes, distinct = pd.factorize(np.concatenate([np.array(p, dtype=object) for p in parts]))
    return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=object))


def _why_lacking(answers: Answers, tasks: Sequence[str], metric: str | None) -> str:
    keys = dict.fromkeys(key for task in tasks for key in answers.offered[task])
    what = f"no {printable(metric)}" if metric else "no metric"
    fault = f"In {named(tasks, 'and')}, {what} is a mean of a value for each question."
    if not keys:
        return f"{fault} Read such scores in lm_eval's own table."
    choices = " or ".join(key.removesuffix(",none") for key in keys)
    return f"{fault} There, --metric can be {choices}."


def _whole_runs(
    reader: RunReader, wanted: Sequence[tuple[Log, str]], notes: list[str]
) -> list[TaskRun]:
    """The runs, the oldest first. One that is not whole is an error, unless it was run again."""
    runs = []
    faults: dict[tuple[str, str], HardBenchError] = {}
    for log, task in progress("Reading logs", wanted, unit="file"):
        try:
            runs.append(reader.read(log, task))
        except HardBenchError as error:
            faults[log.model, task] = error
            continue
        if faults.pop((log.model, task), None):
            notes.append(f"Left out an earlier run of {log.model}, whose log is not whole.")
    if faults:
        raise next(iter(faults.values()))
    return runs


def _refuse_mixed_versions(runs: Sequence[TaskRun]) -> None:
    first: dict[str, tuple[str, Path]] = {}
    for run, log in _logged(runs):
        version = str(log.results.get("versions", {}).get(run.task)).removesuffix(".0")
        expected, other = first.setdefault(run.task, (version, log.path))
        if version != expected:
            raise HardBenchError(
                f"These logs mix versions of {run.task}, whose scores are not comparable:\n"
                f"  version {expected} in {other}\n  version {version} in {log.path}\n"
                "Name only the logs of one version, or run the others again in their place."
            )


def _logged(runs: Sequence[TaskRun]) -> Iterator[tuple[TaskRun, Log]]:
    return ((run, run.log) for run in runs if run.log)


def _name_runs(runs: Sequence[TaskRun], notes: list[str]) -> dict[Place, TaskRun]:
    """Names each run by its model, and by whatever tells it from that model's other runs."""
    by_model = grouped(_logged(runs), lambda each: each[1].model)
    endings = {model: model.rstrip("/").rpartition("/")[2] for model in by_model}
    found: dict[Place, TaskRun] = {}
    for model, own in by_model.items():
        is_clear = endings[model] and list(endings.values()).count(endings[model]) == 1
        short = printable(endings[model] if is_clear else model)
        by_log = {log: [run for run, _ in each] for log, each in grouped(own, _second).items()}
        facts = _model_facts(by_log)
        if len({each["run"] for each in facts.values()}) > 1:
            notes.append(
                f"Runs of {short} gave different answers to the same prompts, as two checkpoints "
                "at one path would. Each is named by the time at which it began."
            )
        marks = dict(zip(facts, _marks(list(facts.values())), strict=True))
        same = grouped(own, lambda each, marks=marks: (each[0].task, *marks[each[1]]))
        for (task, *model_marks), rivals in same.items():
            if len(kept := _without_repeats(rivals)) < len(rivals):
                notes.append(f"Left out runs of {short} that another run repeats.")
            settings = [{**run.wording, **run.conditions} for run, _ in kept]
            if len(set(map(digest, settings))) < len(kept):
                times = [{"run": _time(log)} for _, log in kept]
                settings = [each | time for each, time in zip(settings, times, strict=True)]
            for (run, _), run_marks in zip(kept, _marks(settings), strict=True):
                words = ", ".join([*model_marks, *run_marks])
                name = f"{short} ({words})" if words else short
                while (task, name) in found:
                    name = unused_name(name, [name])
                found[task, name] = run
    return found


def _second(pair: tuple[TaskRun, Log]) -> Log:
    return pair[1]


def _model_facts(by_log: Mapping[Log, Sequence[TaskRun]]) -> dict[Log, dict[str, Any]]:
    """How each command loaded a model. `run` tells apart weights that nothing else does.

    A log does not say which weights lay at a path, so they count as the same until answers differ.
    """
    facts: dict[Log, dict[str, Any]] = {}
    checkpoints: dict[str, list[list[Log]]] = {}
    for log, runs in by_log.items():
        settings = {**log.model_settings["args"], **log.model_settings}
        del settings["args"]
        known = checkpoints.setdefault(digest(repr(sorted(settings.items()))), [])
        for logs in reversed(known):
            pairs = ((run, other) for each in logs for other in by_log[each] for run in runs)
            if log.has_commits or not any(_disagree(*pair) for pair in pairs):
                logs.append(log)
                break
        else:
            known.append([log])
        facts[log] = settings
    for known in checkpoints.values():
        for logs in known:
            for log in logs:
                facts[log]["run"] = _time(logs[0]) if len(known) > 1 else None
    return facts


def _time(log: Log) -> str:
    return f"{log.date.astimezone():%Y-%m-%d %H:%M:%S}"


def _disagree(run: TaskRun, other: TaskRun) -> bool:
    """Whether two runs answered some prompt differently, under the same conditions."""
    if (run.task, run.conditions) != (other.task, other.conditions):
        return False
    ours, theirs, _ = run.same_prompts(other)
    return any(
        [run.answers[key][i] for i in ours] != [other.answers[key][i] for i in theirs]
        or not np.allclose(run.values[key][ours], other.values[key][theirs], 1e-3, equal_nan=True)
        for key in run.values.keys() & other.values.keys()
    )


def _without_repeats(runs: Sequence[tuple[TaskRun, Log]]) -> list[tuple[TaskRun, Log]]:
    """One model's runs of a task, without those whose prompts a larger or later run has too."""
    kept: list[tuple[TaskRun, Log]] = []
    for run, log in sorted(runs, key=lambda r: (len(r[0].questions), r[1].date), reverse=True):
        alike = (other for other, _ in kept if other.conditions == run.conditions)
        if not any(len(run.same_prompts(other)[0]) == len(run.questions) for other in alike):
            kept.append((run, log))
    return kept


def _marks(facts: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """For each of some things, the facts in which they are not all alike, in words."""
    keys = dict.fromkeys(key for each in facts for key in each)
    differing = [key for key in keys if any(each.get(key) != facts[0].get(key) for each in facts)]
    return [
        [listed([f"{key} {each[key]}"]) for key in differing if each.get(key) is not None]
        for each in facts
    ]
