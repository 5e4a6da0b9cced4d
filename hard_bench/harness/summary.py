"""What `hard-bench compare` reports: the table of splits, the GLUE means, and what is missing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from statistics import fmean
from typing import NamedTuple

from hard_bench.catalog import STANDARD_SPLITS, TASKS
from hard_bench.records.runs import Run, RunRecord
from hard_bench.results.estimates import SHARE, Estimate
from hard_bench.results.frame import Comparison, compare, evaluations_of, gap_between
from hard_bench.results.methods import ScoreSet, title_settings
from hard_bench.results.splits import noise_verdict, split_results, splits_table
from hard_bench.results.tables import Json, Number, Row, Table
from hard_bench.results.variations import by_prompt, prompt_spread
from hard_bench.selection import RANDOM, Selection

# The tasks and test sets of the `hardbench` groups.
_GROUP = {task.name: task.test_splits[0] for task in TASKS.values() if task.family == "glue"}


class _Command(NamedTuple):
    """The flags of one call of lm_eval on a group. None means that the flag was not given."""

    edition: str
    num_fewshot: int | None
    limit: float | None
    wording: int
    shared_draw: bool

    @property
    def title(self) -> str:
        parts = ["GLUE mean", f"{self.edition} edition"]
        parts.append(f"{'default' if self.num_fewshot is None else self.num_fewshot} shots")
        parts += [f"limit {self.limit:g}"] if self.limit else []
        parts += [f"wording {self.wording}"] if self.wording > 1 else []
        return ", ".join([*parts, "shared draw"] if self.shared_draw else parts)


@dataclass(frozen=True)
class _Average:
    """A split's mean over the group's tasks. It has figures only if each is there exactly once."""

    missing: list[str]
    # Twice means two prompts, say.
    repeated: list[str]
    accuracy: float | None = None
    gap: Estimate | None = None


@dataclass(frozen=True)
class Summary:
    """The runs that some results of the harness hold."""

    comparisons: list[Comparison]

    @classmethod
    def of(cls, runs: Iterable[Run]) -> "Summary":
        return cls(
            compare(e for run in runs for e in evaluations_of(run, ScoreSet(run.spec.edition)))
        )

    def to_dict(self) -> list[Json]:
        """A section for each model, with its tasks, GLUE means and spreads over prompts."""
        return [
            {
                "model": own[0].method.model,
                "name": own[0].name,
                "model_identity": own[0].records[0].spec.model_identity,
                "settings": own[0].records[0].spec.settings["model"],
                "tasks": list(map(_task, own)),
                "averages": [{**c._asdict(), "selections": s} for c, s in _averages(own).items()],
                "spreads": list(map(prompt_spread, by_prompt(own))),
            }
            for own in self._by_model
        ]

    @cached_property
    def tables(self) -> list[Table]:
        means: list[Row] = [
            {
                "task": command.title,
                "method": own[0].name,
                "split": split.title,
                "accuracy": "incomplete" if side.accuracy is None else Number(side.accuracy),
                "gap": side.gap,
                "exceeds noise": side.gap and noise_verdict(side.gap),
            }
            for own in self._by_model
            for command, sides in _averages(own).items()
            for split, side in sides.items()
        ]
        return [splits_table(split_results(self.comparisons)), Table("means", means, headings=1)]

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
        for sides in (sides for own in self._by_model for sides in _averages(own).values()):
            for split, mean in sides.items():
                if mean.missing:
                    yield f"The {split} mean lacks: {', '.join(mean.missing)}."
                if mean.repeated:
                    yield f"The {split} mean has two candidates for: {', '.join(mean.repeated)}."

    @cached_property
    def _by_model(self) -> list[list[Comparison]]:
        models = defaultdict(list)
        for each in self.comparisons:
            models[
                each.method.model,
                each.method.identity,
                _facts(each)["model"].get("system_instruction"),
            ].append(each)
        return list(models.values())


def _facts(comparison: Comparison, record: RunRecord | None = None) -> Json:
    record = record or comparison.records[0]
    return {**record.spec.settings, **record.details}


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


def _averages(comparisons: Sequence[Comparison]) -> dict[_Command, dict[Selection, _Average]]:
    """The means of each command that met several of the group's tasks."""
    in_group = [each for each in comparisons if _GROUP.get(each.setting.task) == each.setting.test]
    averages = {}
    for command in dict.fromkeys(_command(c, record) for c in in_group for record in c.records):
        members = [comparison for comparison in in_group if _would_give(command, comparison)]
        if len({member.setting.task for member in members}) > 1:
            averages[command] = {s: _average(members, s) for s in map(Selection, STANDARD_SPLITS)}
    return averages


def _command(comparison: Comparison, record: RunRecord) -> _Command:
    facts, spec = _facts(comparison, record), record.spec
    shots = None if facts["num_fewshot"] == facts["default_shots"] else facts["num_fewshot"]
    return _Command(
        spec.edition, shots, facts["limit"], comparison.setting.wording, not spec.draws_per_row
    )


def _would_give(command: _Command, comparison: Comparison) -> bool:
    """Whether this call of lm_eval would have made the comparison's runs.

    Two commands can give one run: a --limit of 100 asks all of WNLI's 71 questions.
    """
    facts, own = _facts(comparison), _command(comparison, comparison.records[0])
    rows = facts["all_rows"]
    if command.limit:
        # Below 1, the harness reads a limit as a share.
        rows = min(rows, ceil(rows * command.limit) if command.limit < 1 else int(command.limit))
    shots = facts["default_shots"] if command.num_fewshot is None else command.num_fewshot
    asked = comparison.outcomes(next(iter(comparison.runs))).values.shape[1]
    is_alike = own._replace(num_fewshot=command.num_fewshot, limit=command.limit) == command
    return is_alike and (facts["num_fewshot"], asked) == (shots, rows)


def _average(members: Sequence[Comparison], split: Selection) -> _Average:
    present = [member for member in members if split in member.runs]
    tasks = [member.setting.task for member in present]
    missing = [task for task in _GROUP if task not in tasks]
    repeated = [task for task in _GROUP if tasks.count(task) > 1]
    if missing or repeated:
        return _Average(missing, repeated)
    own, gap = [member.outcomes(split) for member in present], None
    if split != RANDOM and all(RANDOM in member.runs for member in present):
        gap = gap_between([each.outcomes(RANDOM) for each in present], own, present[0].setting)
    return _Average([], [], fmean(each.mean for each in own), gap)
