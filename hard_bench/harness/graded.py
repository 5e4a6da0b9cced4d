"""Many models' graded answers as one tidy frame, from the harness's logs or from plain tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hard_bench.errors import HardBenchError, explained
from hard_bench.grouping import grouped
from hard_bench.harness.log_runs import Keys, Question, RunReader, TaskRun
from hard_bench.harness.logs import RUN_AGAIN, Log, is_log, results_files
from hard_bench.progress import counted, listed, named, printable, progress

# A task and a model's name.
Place = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Answers:
    """What some models answered, with one metric for each task."""

    runs: Mapping[Place, TaskRun]
    # By command and task, each run with its model's name. Those that others repeat are here too.
    commands: Mapping[Log, Mapping[str, tuple[str, TaskRun]]]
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
    def groups(self) -> dict[str, list[str]]:
        """Each group's tasks."""
        return {group: tasks for log in self.commands for group, tasks in log.groups.items()}

    @cached_property
    def offered(self) -> dict[str, list[str]]:
        """By task, the metrics that all its runs have for each question."""
        by_task = grouped(self.runs.values(), lambda run: run.task)
        return {
            task: [key for key in runs[0].values if all(key in run.values for run in runs)]
            for task, runs in by_task.items()
        }

    def matching(self, wanted: str | None) -> dict[str, list[str]]:
        """By task, the metrics that `metrics_named` finds, if any."""
        found = {task: metrics_named(wanted, keys) for task, keys in self.offered.items()}
        return {task: keys for task, keys in found.items() if keys}

    def settled(self, keys: Keys) -> tuple[Keys, list[str]]:
        """People's changes as they can be applied, and a note if some cannot.

        A question is dropped if its marks did not come from comparing each answer with its key.
        """
        corrected = [place for place, key in keys.items() if key is not None]
        if not corrected:
            return keys, []
        old = self.questions.set_index(["task", "question"]).key.loc[corrected].reset_index()
        rows = self.frame.merge(old).astype({"answer": object})
        is_odd = (rows.correct != (rows.answer == rows.key)) | rows.key.isna()
        odd = dict.fromkeys(zip(rows.task[is_odd], rows.question[is_odd], strict=True))
        note = (
            f"Dropped {counted(len(odd), 'corrected question')}, since answers there are not "
            "marked by whether they equal the key, and so cannot be marked again."
        )
        return {**keys, **odd}, [note] if odd else []

    def with_keys(self, keys: Keys) -> "Answers":
        """The answers as they count once people have corrected keys or dropped questions."""
        keys, notes = self.settled(keys)
        runs = {place: run.with_keys(keys) for place, run in self.runs.items()}
        texts = {
            place: own._replace(key=keys.get(place, own.key))
            for place, own in self.texts.items()
            if keys.get(place, "") is not None
        }
        return replace(self, runs=runs, texts=texts, notes=[*self.notes, *notes])


def metrics_named(wanted: str | None, keys: Sequence[str]) -> list[str]:
    """The metrics that a metric's name, a filter's name or both stand for.

    With no name, that is the first metric, under each of its filters.
    """
    name = wanted or (keys[0].partition(",")[0] if keys else "")
    return [key for key in keys if name in (key, *key.split(",", 1))]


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
    places: dict[Place, TaskRun] = {}
    commands: dict[Log, dict[str, tuple[str, TaskRun]]] = {log: {} for log in logs}
    for model, run, counted_run in _name_runs(runs, notes):
        places[run.task, model] = counted_run
        commands[_log_of(run)][run.task] = model, run
    for path in tables:
        for model, run in reader.read_table(path):
            if (run.task, model) in places or any(run.task in log.configs for log in logs):
                raise HardBenchError(
                    f"{path} has answers of {listed([model])} to a task that another file has "
                    "too. Put all the answers to a task into one table, or leave one file out."
                )
            places[run.task, model] = run
    answers = Answers(places, commands, reader.questions, {}, list(dict.fromkeys(notes)))
    metrics = {task: keys[0] for task, keys in answers.matching(metric).items()}
    if lacking := [task for task in answers.offered if task not in metrics]:
        reason = _why_lacking(answers, lacking, metric)
        if not metrics:
            raise HardBenchError(reason)
        answers = replace(answers, notes=[*answers.notes, f"Left out: {reason}"])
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
            with explained(f"{log.samples_path(task)} is damaged", RUN_AGAIN):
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
    for run in runs:
        log = _log_of(run)
        version = str(log.results.get("versions", {}).get(run.task)).removesuffix(".0")
        expected, other = first.setdefault(run.task, (version, log.path))
        if version != expected:
            raise HardBenchError(
                f"These logs mix versions of {run.task}, whose scores are not comparable:\n"
                f"  version {expected} in {other}\n  version {version} in {log.path}\n"
                "Name only the logs of one version, or run the others again in their place."
            )


def _log_of(run: TaskRun) -> Log:
    assert run.log, "Only a plain table has no log."
    return run.log


def _name_runs(runs: Sequence[TaskRun], notes: list[str]) -> Iterator[tuple[str, TaskRun, TaskRun]]:
    """Each run's name, the run, and the one that counts for it, which may be one that repeats it.

    The name is its model's, with whatever tells it from that model's other runs.
    """
    by_model = grouped(runs, lambda run: _log_of(run).model)
    endings = {model: model.rstrip("/").rpartition("/")[2] for model in by_model}
    for model, own in by_model.items():
        is_clear = endings[model] and list(endings.values()).count(endings[model]) == 1
        short = endings[model] if is_clear else model
        by_log = grouped(own, _log_of)
        checkpoints = _checkpoints(by_log)
        facts = [_loaded_as(logs[0]) for logs in checkpoints]
        if any(facts.count(each) > 1 for each in facts):
            notes.append(
                f"Runs of {printable(short)} gave different answers to the same prompts, as two "
                "checkpoints at one path would. Each is named by the time at which it began."
            )
        firsts = [logs[0] for logs in checkpoints]
        for logs, marks in zip(checkpoints, _told_apart(facts, firsts), strict=True):
            by_task = grouped((run for log in logs for run in by_log[log]), lambda run: run.task)
            for kept in map(_with_repeats, by_task.values()):
                for (run, repeats), more in zip(kept.items(), _run_marks(kept), strict=True):
                    name = f"{short} ({', '.join(marks + more)})" if marks + more else short
                    yield from ((name, each, run) for each in repeats)
                    if len(repeats) > 1:
                        notes.append(f"Left out runs of {printable(short)} that another repeats.")


def _run_marks(runs: Collection[TaskRun]) -> list[list[str]]:
    """What tells apart one model's runs of one task. Their wording does, if that is enough."""
    facts = [run.wording for run in runs]
    if any(facts.count(each) > 1 for each in facts):
        facts = [{**run.wording, **run.conditions} for run in runs]
    return _told_apart(facts, list(map(_log_of, runs)))


def _loaded_as(log: Log) -> dict[str, Any]:
    settings = dict(log.model_settings)
    return {**settings.pop("args"), **settings}


def _checkpoints(by_log: Mapping[Log, Sequence[TaskRun]]) -> list[list[Log]]:
    """The commands that ran a model of one name, in sets that had the same weights and settings.

    A log does not say which weights lay at a path, so they count as the same until answers differ.
    """
    checkpoints: list[list[Log]] = []
    for log, runs in by_log.items():
        for logs in reversed(checkpoints):
            pairs = ((run, other) for each in logs for other in by_log[each] for run in runs)
            is_alike = _loaded_as(log) == _loaded_as(logs[0])
            if is_alike and (log.has_commits or not any(_disagree(*pair) for pair in pairs)):
                logs.append(log)
                break
        else:
            checkpoints.append([log])
    return checkpoints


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


def _with_repeats(runs: Sequence[TaskRun]) -> dict[TaskRun, list[TaskRun]]:
    """The runs of one model and task that count, each with those whose prompts it has too."""
    kept: dict[TaskRun, list[TaskRun]] = {}
    for run in sorted(runs, key=lambda run: (len(run.questions), _log_of(run).date), reverse=True):
        alike = (other for other in kept if other.conditions == run.conditions)
        whole = (other for other in alike if len(run.same_prompts(other)[0]) == len(run.questions))
        kept.setdefault(next(whole, run), []).append(run)
    return kept


def _told_apart(facts: Sequence[Mapping[str, Any]], logs: Sequence[Log]) -> list[list[str]]:
    """As `marks_of`. Those that would read alike get the time at which their command began."""
    marks = marks_of(facts)
    seconds = {log.date.replace(microsecond=0) for log in logs}
    precision = "seconds" if len(seconds) == len(logs) else "microseconds"
    times = (log.date.astimezone().replace(tzinfo=None).isoformat(" ", precision) for log in logs)
    return [
        [*own, f"run {time}"] if marks.count(own) > 1 else own
        for own, time in zip(marks, times, strict=True)
    ]


def marks_of(facts: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """For each of some things, the facts in which they are not all alike, in words."""
    keys = dict.fromkeys(key for each in facts for key in each)
    differing = [key for key in keys if any(each.get(key) != facts[0].get(key) for each in facts)]
    return [
        [listed([f"{key} {each[key]}"]) for key in differing if each.get(key) is not None]
        for each in facts
    ]
