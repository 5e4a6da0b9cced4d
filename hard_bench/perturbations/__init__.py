"""Seeded changes to a test row that should leave its label as it is. Adding one is one entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from hard_bench.catalog import TASKS, TaskInfo
from hard_bench.perturbations import grammar, images, people, spelling
from hard_bench.records.runs import PerturbationKind


@dataclass(frozen=True)
class Perturbation:
    """One way to change a test row.

    `change` takes all of a row's texts or images at once, so that a pair changes alike.
    """

    kind: PerturbationKind
    # The name of the task kind that it applies to.
    modality: str
    change: Callable[[Sequence[Any], Random], list[Any]]
    summary: str
    keeps_grammar: bool = False
    # Tasks whose labels it can change in some other way.
    not_for: tuple[str, ...] = ()
    # Raise it whenever a row would come out differently, so that old and new runs stay apart.
    version: int = 1


PERTURBATIONS = {
    "typos": Perturbation("robustness", "text", spelling.typos, "A slip in one word of ten"),
    "case": Perturbation(
        "robustness", "text", spelling.case, "All in lower or upper case", keeps_grammar=True
    ),
    "contractions": Perturbation(
        "robustness",
        "text",
        grammar.toggle_contractions,
        "Contractions made or spelt out",
        version=2,
    ),
    # WNLI asks whom a pronoun means, and after a swap it no longer fits a name that stayed.
    "gender": Perturbation(
        "fairness",
        "text",
        people.swap_gender,
        "Male and female swapped",
        not_for=("wnli",),
        version=2,
    ),
    "names": Perturbation(
        "fairness", "text", people.swap_names, "Other first names", keeps_grammar=True, version=2
    ),
    "dialect": Perturbation(
        "fairness", "text", grammar.to_dialect, "Rules toward African American English"
    ),
    "noise": Perturbation("robustness", "image", images.noise, "Gaussian noise on each pixel"),
    "blur": Perturbation("robustness", "image", images.blur, "A slight Gaussian blur"),
    "shift": Perturbation("robustness", "image", images.shift, "Moved by a 16th of its size"),
}


def for_task(task: TaskInfo) -> dict[str, Perturbation]:
    """The perturbations that leave this task's labels true."""
    judges_grammar = task.name in TASKS and TASKS[task.name].judges_grammar
    return {
        name: perturbation
        for name, perturbation in PERTURBATIONS.items()
        if perturbation.modality == task.modality
        and (perturbation.keeps_grammar or not judges_grammar)
        and task.name not in perturbation.not_for
    }


def perturb(name: str, inputs: Sequence[Any], row: int) -> list[Any] | None:
    """A row's texts or RGB images, changed. None if they came out as they were.

    The seed is the name and the row's number, so every model, split and seed meets the same rows.
    """
    changed = PERTURBATIONS[name].change(inputs, Random(f"{name}/{row}"))
    return None if changed == list(inputs) else changed
