"""Sorts runs into the table of methods: names its rows, heads its columns, picks its baseline."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any
from zlib import crc32

import numpy as np

from hard_bench.catalog import TASKS
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted
from hard_bench.records import runs
from hard_bench.records.runs import HARNESS, ORIGINAL, OWN_METHOD, Run, RunSpec
from hard_bench.selection import CONTROL, FULL, Selection
from hard_bench.stats.comparison import flat_settings, shots_of
from hard_bench.tables.methods import MEAN, Correct, MethodTable, Setting, TaskGroup
from hard_bench.tables.names import (
    METHOD_NAMES,
    OF_QUESTIONS,
    method_marks,
    short_names,
    task_title,
)

# The published accuracies that docs/measurements.md quotes, by task and shots (arXiv 2303.03840).
_PUBLISHED = {
    ("sst2", 500): {"roberta": {CONTROL: 0.9154, "gradnorm": 0.5101, "loss": 0.5055}},
    ("cifar10", 500): {"densenet121": {CONTROL: 0.7133, "gradnorm": 0.5987, "loss": 0.4481}},
}


@dataclass(frozen=True, eq=False)
class RunAnswers:
    """Which rows of one test set a run got right, in the order of their ids."""

    spec: RunSpec
    test: str
    correct: Correct
    chance: float
    predictor: str | None
    # Tells apart two parts of one test set that are equally long.
    rows_checksum: int
    # A hash of the code of a user's method.
    code: object


def answers_of(run: Run, predictor: str | None) -> list[RunAnswers]:
    """What the table needs of a run, for each of its test sets."""
    return [
        RunAnswers(
            run.spec,
            test,
            part.correct[np.argsort(part.rows)],
            run.record.chance,
            predictor,
            crc32(np.sort(part.rows).tobytes()) if run.spec.selection_role == "train" else 0,
            run.record.details.get("code"),
        )
        for (test, variant), part in run.predictions.items()
        if variant == ORIGINAL
    ]


def method_table(answers: Iterable[RunAnswers], baseline: str | None = None) -> MethodTable:
    """Sorts runs into the table. Each is given once, with only the seeds that should count.

    `baseline` is a row's name, or a model's if that has one row. By default it is the method that
    has the most columns and does best from random rows, but a user's own only if all are.
    """
    given = sorted(answers, key=lambda each: each.spec.seed or 0)
    names = _method_names(given)
    seeds: dict[Setting, dict[tuple[str, str], list[Correct]]] = defaultdict(dict)
    for each in given:
        key = names[each], str(Selection.of_run(each.spec))
        seeds[_setting(each)].setdefault(key, []).append(each.correct)
    _share_full_set(seeds)
    chance = {each.spec.task: each.chance for each in given}
    settings = sorted(seeds, key=_setting_order)
    seeded_whole = {_setting(each) for each in given if not each.spec.draws_per_row}
    groups = [
        TaskGroup(
            setting,
            title,
            {setting.task: chance[setting.task]},
            {key: [np.stack(correct)] for key, correct in seeds[setting].items()},
            setting not in seeded_whole,
            _published(setting),
        )
        for setting, title in zip(settings, _titles(settings), strict=True)
    ]
    specs = {name: each.spec for each, name in names.items()}
    order = {method: place for place, method in enumerate(METHOD_NAMES)}
    methods = sorted(specs, key=lambda name: (order.get(specs[name].method, 0), name.casefold()))
    return MethodTable(
        methods,
        [*groups, *_means(groups)],
        _named_baseline(baseline, specs) if baseline else _default_baseline(specs, groups),
        frozenset(name for name, spec in specs.items() if not spec.learns),
        {each.spec.name: name for each, name in names.items()},
        _of_mixed_code(names),
    )


def _of_mixed_code(names: Mapping[RunAnswers, str]) -> list[str]:
    """`overwrite=True` replaces only the runs that it is asked for, so older ones can remain."""
    codes = defaultdict(set)
    for each, name in names.items():
        if each.code:
            codes[name, _setting(each)].add(each.code)
    return sorted({name for (name, _), seen in codes.items() if len(seen) > 1})


def _method_names(given: Sequence[RunAnswers]) -> dict[RunAnswers, str]:
    """Names each run's row by its model, its method, and any settings that tell two rows apart.

    A setting counts only if it differs on one task at one size: a preset's epochs vary with both.
    """
    families = defaultdict(list)
    for each in given:
        families[each.spec.model, each.spec.method].append(each)
    short = short_names(each.spec.model for each in given)
    methods = Counter(model for model, _ in families)
    names = {}
    for (model, method), family in families.items():
        settings = {each: _model_settings(each.spec) for each in family}
        keys = sorted({key for own in settings.values() for key in own})
        values = defaultdict(set)
        for each, own in settings.items():
            for key in keys:
                values[key, _setting(each)].add(json.dumps(own.get(key)))
        differing = sorted({key for (key, _), seen in values.items() if len(seen) > 1})
        for each, own in settings.items():
            marks = method_marks(method, methods[model] > 1) + [
                f"{key.replace('_', ' ')} {'off' if own.get(key) is None else own[key]}"
                for key in differing
            ]
            names[each] = f"{short[model]} ({', '.join(marks)})" if marks else short[model]
    return names


def _model_settings(spec: RunSpec) -> dict[str, Any]:
    settings = flat_settings(spec.settings) | {"method_version": spec.method_version}
    skipped = OF_QUESTIONS if spec.method == HARNESS else ()
    return {key: value for key, value in settings.items() if key not in skipped}


def _setting(each: RunAnswers) -> Setting:
    spec, prompted = each.spec, each.spec.method == HARNESS
    questions: list[object] = [spec.tests.get(each.test), each.rows_checksum]
    if prompted:
        questions += [spec.k, *map(flat_settings(spec.settings).get, OF_QUESTIONS)]
    shots = None if spec.selection == FULL else shots_of(spec)
    return Setting(
        spec.task, each.test, shots, spec.edition, each.predictor, prompted, json.dumps(questions)
    )


def _share_full_set(seeds: dict[Setting, dict[tuple[str, str], list[Correct]]]) -> None:
    """The whole training set is the ceiling at every size, so it stands beside each."""
    for full in [setting for setting in seeds if setting.shots is None]:
        sizes = [s for s in seeds if s.shots is not None and s._replace(shots=None) == full]
        for setting in sizes:
            seeds[setting] |= seeds[full]
        if sizes:
            del seeds[full]


def _setting_order(setting: Setting) -> tuple[object, ...]:
    task = list(TASKS).index(setting.task) if setting.task in TASKS else -1
    rest = setting.test == "train", setting.test, str(setting.edition), str(setting.predictor)
    return task, setting.task, setting.prompted, *rest, setting.shots or 0, setting.questions


def _titles(settings: Sequence[Setting]) -> list[str]:
    titles: list[str] = []
    for setting in settings:
        same_task = [other for other in settings if other.task == setting.task]
        test = {"test": "", "train": "tested on the selected rows", runs.DEV: "dev set"}
        parts = [
            task_title(setting.task),
            test.get(setting.test, setting.test.removeprefix("test_")),
            "prompted" * setting.prompted,
            setting.shots is not None and counted(setting.shots, "shot"),
            len({other.edition for other in same_task}) > 1 and f"{setting.edition} edition",
            len({other.predictor for other in same_task}) > 1 and f"scored by {setting.predictor}",
        ]
        title = ", ".join(part for part in parts if part)
        while title in titles:
            title += "′"
        titles.append(title)
    return titles


def _published(setting: Setting) -> dict[str, dict[str, float]]:
    if (setting.edition, setting.test, setting.prompted) != ("paper", "test", False):
        return {}
    found = _PUBLISHED.get((setting.task, setting.shots or 0), {})
    return {f"{model} (paper's best epoch)": by_split for model, by_split in found.items()}


def _means(groups: Sequence[TaskGroup]) -> Iterator[TaskGroup]:
    """The mean over tasks, at each size that several share, or else at each task's only size."""
    kinds: dict[tuple[bool, bool], dict[tuple[str, int | None], TaskGroup]] = defaultdict(dict)
    for group in groups:
        setting = group.setting
        # A task counts once, by its first test set.
        if setting.test != "train":
            kind = kinds[setting.prompted, setting.test == runs.DEV]
            kind.setdefault((setting.task, setting.shots), group)
    for (prompted, on_dev), members in kinds.items():
        sizes = defaultdict(list)
        one_size_each = len({task for task, _ in members}) == len(members)
        for (_, shots), group in members.items():
            sizes[None if one_size_each else shots].append(group)
        for shots, sized in sizes.items():
            if not (alike := _most_shared(sized)):
                continue
            shared = [key for key in alike[0].correct if all(key in g.correct for g in alike)]
            size = shots is not None and counted(shots, "shot")
            parts = [f"Mean of {len(alike)} tasks", "dev set" * on_dev, "prompted" * prompted, size]
            yield TaskGroup(
                Setting(MEAN, runs.DEV if on_dev else "test", shots, None, None, prompted, ""),
                ", ".join(part for part in parts if part),
                {task: chance for group in alike for task, chance in group.chance.items()},
                {key: [group.correct[key][0] for group in alike] for key in shared},
                all(group.seeded_per_row for group in alike),
            )


def _most_shared(groups: Sequence[TaskGroup]) -> tuple[TaskGroup, ...]:
    """The tasks whose mean covers the most scores. Text and image models share no task."""
    held = [tuple(g for g in groups if key in g.correct) for each in groups for key in each.correct]

    def covered(tasks: tuple[TaskGroup, ...]) -> int:
        return len(tasks) * sum(all(key in g.correct for g in tasks) for key in tasks[0].correct)

    return max((tasks for tasks in dict.fromkeys(held) if len(tasks) > 1), key=covered, default=())


def _named_baseline(asked: str, specs: Mapping[str, RunSpec]) -> str:
    def aliases(name: str) -> set[str]:
        model, method = specs[name].model, specs[name].method
        flag = runs.METHOD_FLAGS.get(method, model)
        return {each.casefold() for each in (name, name.partition(" (")[0], model, flag)}

    found = [asked] if asked in specs else [n for n in specs if asked.casefold() in aliases(n)]
    if len(found) != 1:
        fault = "fits several methods" if found else "is none of the methods"
        choices = "; ".join(sorted(found or specs)) or "none, since there are no runs"
        raise HardBenchError(f"The baseline {asked!r} {fault}. Choose from: {choices}.")
    return found[0]


def _default_baseline(specs: Mapping[str, RunSpec], groups: Sequence[TaskGroup]) -> str | None:
    def merit(name: str) -> tuple[bool, int, float]:
        own = [(s, g) for g in groups for m, s in g.correct if m == name and s != FULL]
        random = [g.accuracies(s)[name] for s, g in own if s == CONTROL]
        return specs[name].method != OWN_METHOD, len(own), fmean(random or [0])

    present = [{method for method, _ in group.correct} for group in groups]
    paired = sorted({name for names in present if len(names) > 1 for name in names})
    return max(paired, key=merit, default=None)
