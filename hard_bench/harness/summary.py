"""What `hard-bench compare` reports: the table of splits, the GLUE means, and what is missing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from hard_bench.catalog import STANDARD_SPLITS, TASKS
from hard_bench.progress import counted
from hard_bench.records.runs import Run
from hard_bench.results.estimates import SHARE, Estimate
from hard_bench.results.frame import Comparison, compare, evaluations_of, gap_between
from hard_bench.results.methods import ScoreSet, title_settings
from hard_bench.results.splits import noise_verdict, split_results, splits_table
from hard_bench.results.suites import Suite, suites_of
from hard_bench.results.tables import Json, Number, Row, Table
from hard_bench.results.variations import by_prompt, prompt_spread
from hard_bench.selection import RANDOM, Selection

# The tasks and test sets of the `hardbench` groups.
_GROUP = {task.name: task.test_splits[0] for task in TASKS.values() if task.family == "glue"}


@dataclass(frozen=True)
class _Average:
    """A split's mean over the group's tasks. It has figures only if each is there exactly once."""

    missing: list[str]
    # Twice means two prompts, say.
    repeated: list[str]
    accuracy: float | None = None
    gap: Estimate | None = None


class Summary:
    """The runs that some results of the harness hold."""

    def __init__(self, runs: Iterable[Run]) -> None:
        found = [each for run in runs for each in evaluations_of(run, ScoreSet(run.spec.edition))]
        self.comparisons = compare(found)
        models = defaultdict(list)
        for each in self.comparisons:
            instruction = each.records[0].spec.settings["model"].get("system_instruction")
            models[each.method.model, each.method.identity, instruction].append(each)
        self._models = [(own, _averages(own)) for own in models.values()]
        self.tables = [splits_table(split_results(self.comparisons)), self._means_table()]

    def to_dict(self) -> list[Json]:
        """A section for each model, with its tasks, GLUE means and spreads over prompts."""
        return [
            {
                "model": own[0].method.model,
                "name": own[0].name,
                "model_identity": own[0].records[0].spec.model_identity,
                "settings": own[0].records[0].spec.settings["model"],
                "tasks": list(map(_task, own)),
                "averages": [{**_rules(suite), "selections": s} for suite, s in averages.items()],
                "spreads": list(map(prompt_spread, by_prompt(own))),
            }
            for own, averages in self._models
        ]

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
        for _, split, mean in self._means():
            if mean.missing:
                yield f"The {split} mean lacks: {', '.join(mean.missing)}."
            if mean.repeated:
                yield f"The {split} mean has two candidates for: {', '.join(mean.repeated)}."

    def _means(self) -> Iterator[tuple[Suite, Selection, _Average]]:
        for _, averages in self._models:
            for suite, sides in averages.items():
                yield from ((suite, split, mean) for split, mean in sides.items())

    def _means_table(self) -> Table:
        rows: list[Row] = [
            {
                "task": _title(suite),
                "method": suite.comparisons[0].name,
                "split": split.title,
                "accuracy": "incomplete" if mean.accuracy is None else Number(mean.accuracy),
                "gap": mean.gap,
                "exceeds noise": mean.gap and noise_verdict(mean.gap),
            }
            for suite, split, mean in self._means()
        ]
        return Table("means", rows, headings=1)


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


def _rules(suite: Suite) -> Json:
    first = suite.comparisons[0]
    return {
        "edition": first.setting.scoring.edition,
        "num_fewshot": suite.shots,
        "limit": first.setting.limit,
        "wording": first.setting.wording,
        "shared_draw": not first.records[0].spec.draws_per_row,
    }


def _title(suite: Suite) -> str:
    setting = suite.comparisons[0].setting
    shots = "each task's own shots" if suite.shots is None else counted(suite.shots, "shot")
    parts = ["GLUE mean", str(setting.scoring), shots, *setting.prompt_marks]
    return ", ".join([*parts, "shared draw"] if _rules(suite)["shared_draw"] else parts)


def _averages(comparisons: Sequence[Comparison]) -> dict[Suite, dict[Selection, _Average]]:
    """One model's means, for each suite that has several of the group's tasks."""
    in_group = [each for each in comparisons if _GROUP.get(each.setting.task) == each.setting.test]
    by_draw = defaultdict(list)
    for each in _under_each_limit(in_group):
        by_draw[each.records[0].spec.draws_per_row].append(each)
    return {
        suite: {split: _average(suite, alike, split) for split in map(Selection, STANDARD_SPLITS)}
        for alike in by_draw.values()
        for suite in suites_of(alike)
        if suite.version == 1 and len(suite.settings) > 1
    }


def _under_each_limit(comparisons: Sequence[Comparison]) -> Iterator[Comparison]:
    """A --limit of 100 asks all of WNLI's 71 questions, so that run counts with and without it."""
    limits = dict.fromkeys(each.setting.limit for each in comparisons)
    for each in comparisons:
        rows, own = each.records[0].details["all_rows"], each.setting.limit
        whole = [limit for limit in limits if limit is None or limit >= rows]
        for limit in whole if own in whole else [own]:
            yield replace(each, setting=replace(each.setting, limit=limit))


def _average(suite: Suite, among: Sequence[Comparison], split: Selection) -> _Average:
    def place(each: Comparison) -> object:
        return each.setting.task, each.setting.shots, each.setting.prompt_marks

    places = list(map(place, suite.comparisons))
    present = [each for each in among if split in each.runs and place(each) in places]
    tasks = [each.setting.task for each in present]
    missing = [task for task in _GROUP if task not in tasks]
    repeated = [task for task in _GROUP if tasks.count(task) > 1]
    if missing or repeated:
        return _Average(missing, repeated)
    own, gap = [each.outcomes(split) for each in present], None
    if split != RANDOM and all(RANDOM in each.runs for each in present):
        gap = gap_between([each.outcomes(RANDOM) for each in present], own, present[0].setting)
    return _Average([], [], fmean(each.mean for each in own), gap)
