"""What `hard-bench compare` says of our own tasks: the splits, the means, and what is missing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from hard_bench.catalog import TASKS
from hard_bench.grouping import grouped
from hard_bench.harness.collect import LoggedGroup
from hard_bench.progress import counted
from hard_bench.records.runs import Run
from hard_bench.results.boards import Board, Entry
from hard_bench.results.estimates import SHARE, Estimate, mean_of
from hard_bench.results.frame import Comparison, compare, evaluations_of, gap_between
from hard_bench.results.methods import ScoreSet, Setting, title_settings
from hard_bench.results.splits import noise_verdict, split_results, splits_table
from hard_bench.results.suites import boards_of
from hard_bench.results.tables import Json, Number, Row, Table
from hard_bench.results.variations import by_prompt, prompt_spread

# The tasks and test sets of the `hardbench` groups.
_GROUP = {task.name: task.test_splits[0] for task in TASKS.values() if task.family == "glue"}


@dataclass(frozen=True)
class _Mean:
    """A split's mean over the group's tasks. It has figures only if each is there exactly once."""

    missing: list[str]
    # Twice means two prompts, say.
    repeated: list[str]
    accuracy: float | None = None
    gap: Estimate | None = None


class Summary:
    """The runs that some results of the harness hold."""

    def __init__(self, runs: Iterable[Run], groups: Sequence[LoggedGroup] = ()) -> None:
        found = [each for run in runs for each in evaluations_of(run, ScoreSet(run.spec.edition))]
        self.comparisons = compare(found)
        models = defaultdict(list)
        for each in self.comparisons:
            loaded_as = cast(Json, each.records[0].spec.settings["model"])
            instruction = loaded_as.get("system_instruction")
            models[each.method.model, each.method.identity, instruction].append(each)
        self._models = [
            (own, _glue_means(own) + _group_means(own, groups)) for own in models.values()
        ]
        self._means = [mean for _, means in self._models for mean in means]

    def to_dict(self) -> list[Json]:
        """A section for each model, with its tasks, means and spreads over prompts."""
        return [
            {
                "model": own[0].method.model,
                "name": own[0].name,
                "model_identity": own[0].records[0].spec.model_identity,
                "settings": own[0].records[0].spec.settings["model"],
                "tasks": list(map(_task, own)),
                "averages": means,
                "spreads": list(map(prompt_spread, by_prompt(own))),
            }
            for own, means in self._models
        ]

    @property
    def tables(self) -> list[Table]:
        rows: list[Row] = [
            {
                "task": means["title"],
                "method": means["name"],
                "split": split.title,
                "accuracy": "incomplete" if mean.accuracy is None else Number(mean.accuracy),
                "gap": mean.gap,
                "exceeds noise": mean.gap and noise_verdict(mean.gap),
            }
            for means in self._means
            for split, mean in means["selections"].items()
        ]
        return [splits_table(split_results(self.comparisons)), Table("means", rows, headings=1)]

    def notes(self) -> Iterator[str]:
        """The sentences under the tables: how answers count, and what is missing or varies."""
        yield from self.tables[0].caption
        titles = title_settings([each.setting for each in self.comparisons])
        for each in self.comparisons:
            subject, facts = f"{each.name} on {titles[each.setting]}", each.method.facts
            if scored_by := facts.get("scored_by"):
                yield f"{subject}: an answer is right if the harness's {scored_by} says so."
            if not any(split.is_control for split in each.runs):
                fix = "with the same model, flags, --num_fewshot and --limit"
                if each.method.weights[0] == "command":
                    fix = "in the same command, or give both --metadata model_identity=NAME"
                control = next(iter(each.runs)).control
                yield f"{subject} has no gap. Run the task's _{control} {fix}."
        for wordings in by_prompt(self.comparisons):
            for split, side in prompt_spread(wordings).selections.items():
                if over := side.over_wordings:
                    yield (
                        f"{wordings[0].name} on {titles[wordings[0].setting]}, {split.title}: "
                        f"{SHARE.text(over.least)} to {SHARE.text(over.most)} over "
                        f"{over.count} wordings."
                    )
        for means in self._means:
            for split, mean in means["selections"].items():
                if mean.missing:
                    yield f"The {split} mean lacks: {', '.join(mean.missing)}."
                if mean.repeated:
                    yield f"The {split} mean has two candidates for: {', '.join(mean.repeated)}."


def _task(comparison: Comparison) -> Json:
    setting, spec = comparison.setting, comparison.records[0].spec
    return {
        "task": setting.task,
        "edition": spec.edition,
        "test": setting.test,
        **{key: value for key, value in spec.settings.items() if key != "model"},
        "wording": setting.wording,
        "selections": {each.selection: each for each in split_results([comparison])},
    }


def _glue_means(comparisons: Sequence[Comparison]) -> list[Json]:
    """One model's means, for each suite that has several of the group's tasks."""
    in_group = [each for each in comparisons if _GROUP.get(each.setting.task) == each.setting.test]
    in_group = list(_under_each_limit(in_group))
    suites: dict[tuple[str, str], Json] = {}
    for board in boards_of(in_group):
        if board.version > 1 or len(board.tasks) < 2:
            continue
        setting = board.setting
        shots = "each task's own" if board.shots is None else board.shots
        title = ", ".join(
            ["GLUE mean", *setting.prompt_marks, f"{shots} shots", str(setting.scoring)]
        )
        for entry in board.entries:
            rules = {"num_fewshot": board.shots, "limit": setting.limit, "wording": setting.wording}
            new = {"title": title, "name": entry.name, "edition": setting.scoring.edition, **rules}
            means = suites.setdefault((title, entry.name), {**new, "selections": {}})
            means["selections"][board.selection] = _mean(board, entry, in_group)
    return list(suites.values())


def _group_means(comparisons: Sequence[Comparison], groups: Sequence[LoggedGroup]) -> list[Json]:
    """One model's score on each group, with each kind of demonstrations that all its tasks had."""
    holding = {run.name: each for each in comparisons for own in each.runs.values() for run in own}
    logged = [group for group in groups if all(name in holding for name in group.runs)]
    found = []
    by_tasks = grouped(logged, lambda group: (group.name, tuple(holding[n] for n in group.runs)))
    for (name, tasks), forms in by_tasks.items():
        by_size, sides = all(True in form.by_size for form in forms), {}
        for split in tasks[0].runs:
            if all(split in task.runs for task in tasks):
                own = (task.outcomes(split) for task in tasks)
                sides[split] = [replace(o, weight=len(o.by_row) if by_size else 1) for o in own]
        setting, means = tasks[0].setting, {}
        for split, side in sides.items():
            gap = (
                gap_between(sides[split.control], side, setting) if split.control in sides else None
            )
            means[split] = _Mean([], [], mean_of(side).value, gap)
        shots = setting.shots if len({task.setting.shots for task in tasks}) == 1 else None
        count = "each task's own shots" if shots is None else counted(shots, "shot")
        title = ", ".join([name, *setting.prompt_marks, count])
        rules = {"num_fewshot": shots, "limit": setting.limit, "selections": means}
        found.append({"title": title, "group": name, "name": tasks[0].name, **rules})
    return found


def _under_each_limit(comparisons: Sequence[Comparison]) -> Iterator[Comparison]:
    """A --limit of 100 asks all of WNLI's 71 questions, so that run counts with and without it."""
    limits = dict.fromkeys(each.setting.limit for each in comparisons)
    for each in comparisons:
        rows, own = cast(int, each.records[0].details["all_rows"]), each.setting.limit
        whole = [limit for limit in limits if limit is None or limit >= rows]
        for limit in whole if own in whole else [own]:
            yield replace(each, setting=replace(each.setting, limit=limit))


def _mean(board: Board, entry: Entry, among: Sequence[Comparison]) -> _Mean:
    def place(setting: Setting) -> object:
        return setting.task, setting.shots, *setting.prompt_marks

    asked = [place(each.setting) for each in among if each.name == entry.name]
    missing = [task for task in _GROUP if task not in entry.scores]
    repeated = [task for task, setting in board.settings.items() if asked.count(place(setting)) > 1]
    if missing or repeated:
        return _Mean(missing, repeated)
    return _Mean([], [], board.means[entry.name], board.gap(entry))
