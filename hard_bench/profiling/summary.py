"""A profile's figures, as plain data for the command, its JSON and the report."""

from typing import Any

import numpy as np

from hard_bench.profiling.impact import (
    impact,
    impact_difference,
    is_above_chance,
    mean_difference,
)
from hard_bench.records.profiles import Profile, Rows, TaskRows
from hard_bench.results.estimates import POINTS, Outcomes, difference
from hard_bench.results.tables import Json, Marked
from hard_bench.selection import Selection


def profile_figures(profile: Profile) -> Json:
    spec = profile.spec
    tasks = [_task(task) for task in profile.tasks]
    single = [task for task in tasks if not task["members"]]
    cells = [cell for task in single if task["above_chance"] for cell in task["abilities"].values()]
    return {
        **spec.model_dump(mode="json", exclude={"candidates_fingerprint", "random_masks"}),
        "tasks": tasks,
        "impacts": {
            "defined": len(cells),
            "undefined": len(single) * len(spec.abilities) - len(cells),
            "exceed_controls": sum(cell["exceeds_controls"] for cell in cells),
            "exceed_other_masks": sum(cell["exceeds_other_masks"] for cell in cells),
        },
        "hard_beside_random": _pairs(profile),
        "overlap": {
            "shares": [list(row) for row in profile.overlap],
            "chance": spec.zeroed / spec.candidates,
        },
        "held_out": {name: _held_out(profile, name) for name in profile.held_out},
    }


def _is_defined(task: TaskRows) -> bool:
    return is_above_chance(task.original, task.chance, task.constant)


def _task(task: TaskRows) -> Json:
    defined = _is_defined(task)

    def effect(ablated: Rows) -> Json:
        return {
            "score": float(np.mean(ablated)),
            "drop": mean_difference(np.subtract(task.original, ablated)),
            "impact": impact(task.original, ablated, task.chance) if defined else None,
        }

    def clearly_below(rows: Rows, reference: Any) -> bool:
        return mean_difference(np.subtract(reference, rows), among=len(task.most)).side_of(0) > 0

    abilities = {}
    for name, rows in task.most.items():
        controls = [task.original, task.least[name], *task.random]
        others = [each for other, each in task.most.items() if other != name]
        exceeds = all(clearly_below(rows, control) for control in controls)
        leads = bool(exceeds and others and clearly_below(rows, np.mean(others, axis=0)))
        abilities[name] = {
            **effect(rows),
            "exceeds_controls": exceeds if defined else None,
            "exceeds_other_masks": leads if defined else None,
            "least_important": effect(task.least[name]),
        }
    return {
        "name": task.name,
        "members": list(task.members),
        "shots": task.shots,
        "k": task.selection.k if task.selection else None,
        "rows": len(task.original),
        "metric": task.metric,
        "score": float(np.mean(task.original)),
        "chance": float(np.mean(task.chance)),
        "best_constant": float(np.mean(task.constant)),
        "above_chance": defined,
        "abilities": abilities,
        "random_weights": [effect(rows) for rows in task.random],
    }


def _pairs(profile: Profile) -> list[Json]:
    """`hard` and `random` are places in `tasks`."""
    controls, hard = {}, []
    for at, task in enumerate(profile.tasks):
        # Without demonstrations, hard ones and random ones give the same prompts.
        if (split := task.selection) and (split.role == "test" or task.shots):
            key = split.pair, task.metric
            if Selection.parse(split.name).is_control:
                controls[key] = at
            else:
                hard.append((at, key, split.role == "train"))
    pairs = []
    for at, key, paired in hard:
        if key in controls:
            differences = _differences(profile.tasks[at], profile.tasks[controls[key]], paired)
            pairs.append({"hard": at, "random": controls[key], "differences": differences})
    return pairs


def _differences(hard: TaskRows, random: TaskRows, paired: bool) -> Json | None:
    if not (_is_defined(hard) and _is_defined(random)):
        return None
    found = {}
    for name in hard.most:
        first, second = ((task.original, task.most[name], task.chance) for task in (hard, random))
        together = impact_difference(first, second, paired, among=len(hard.most))
        alone = impact_difference(first, second, paired)
        found[name] = Marked(alone, bold=together.exceeds_noise)
    return found


def _held_out(profile: Profile, name: str) -> Json:
    """One ability's items under every mask, and the verdict on that ability's own mask."""
    sets, own = profile.held_out, profile.held_out[name]
    drops = {mask: np.subtract(own.original, rows) for mask, rows in own.masked.items()}
    elsewhere = [np.subtract(s.original, s.masked[name]) for n, s in sets.items() if n != name]
    by_others = [drop for mask, drop in drops.items() if mask != name]
    specific = None
    if elsewhere:
        # A strong mask passes the last test alone, and a fragile ability the one before.
        here = Outcomes.fixed(drops[name], POINTS)
        tests = [
            mean_difference(drops[name], len(sets)),
            difference(
                here, [Outcomes.fixed(each, POINTS) for each in elsewhere], False, len(sets)
            ),
            mean_difference(drops[name] - np.mean(by_others, axis=0), len(sets)),
        ]
        specific = all(test.side_of(0) > 0 for test in tests)
    return {
        "items": len(own.original),
        "probability": float(np.mean(own.original)),
        "chance": float(np.mean(own.chance)),
        "above_chance": is_above_chance(own.original, own.chance),
        "drops": {mask: mean_difference(drop) for mask, drop in drops.items()},
        "specific": specific,
    }
