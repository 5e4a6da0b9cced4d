"""The profile record: every row's score under every mask, from which the figures are made."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from hard_bench.catalog.task import Frozen
from hard_bench.records.origin import short_hash
from hard_bench.records.versioned import Record
from hard_bench.records.workspace import Workspace

# One share of 1 for each question.
Rows = Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(min_length=1)]


class Ability(Frozen):
    """An ability, and the diagnostic set that its mask was chosen with."""

    name: str
    title: str
    # Who wrote its diagnostic set, and who checked it.
    origin: str
    items: int
    held_out: int
    fingerprint: str


class ProfileSpec(Frozen):
    """What decides the masks. Tasks that were run under the same ones share a record."""

    model: str
    model_fingerprint: str
    precision: str
    parameters: int
    # The weights that a mask is chosen from, and how many it takes.
    candidates: Annotated[int, Field(gt=0)]
    candidates_fingerprint: str
    zeroed: int
    # Whether weights that most abilities rank first were kept out of the masks.
    spares_shared: bool
    abilities: Annotated[tuple[Ability, ...], Field(min_length=1)]
    random_masks: int
    seed: int

    @property
    def name(self) -> str:
        return short_hash(self.model_dump(exclude={"model"}, exclude_defaults=True))


class ProfiledSplit(Frozen):
    """Which rows of a Hard-Bench task were used."""

    task: str
    name: str
    k: int
    scores_fingerprint: str | None
    # Whether they were the demonstrations ("train") or the questions ("test").
    role: Literal["train", "test"]
    # Equal for a hard selection and its random control.
    pair: str


class TaskRows(Frozen):
    """Each question's score on one task, with no mask and under every mask."""

    name: str
    shots: int | None
    metric: str
    fingerprint: str
    selection: ProfiledSplit | None = None
    # The tasks whose rows a group repeats.
    members: tuple[str, ...] = ()
    # What guessing scores, and what the best single answer does.
    chance: Rows
    constant: Rows
    original: Rows
    # By ability: with its most important weights zeroed, and with its least important.
    most: dict[str, Rows]
    least: dict[str, Rows]
    random: tuple[Rows, ...]

    @model_validator(mode="after")
    def _has_equal_rows(self) -> Self:
        masked = [*self.most.values(), *self.least.values(), *self.random]
        if {len(rows) for rows in [self.chance, self.constant, *masked]} != {len(self.original)}:
            raise ValueError("rows are missing")
        return self

    @property
    def setting(self) -> tuple[object, ...]:
        k = self.selection.k if self.selection else None
        return self.name, k, self.shots, self.metric, len(self.original)


def pooled(name: str, tasks: Sequence[TaskRows]) -> TaskRows:
    """A group of tasks as one, in which every row counts the same."""

    def joined(parts: Iterable[Rows]) -> Rows:
        return tuple(chain.from_iterable(parts))

    first = tasks[0]
    return TaskRows(
        name=name,
        shots=first.shots if all(task.shots == first.shots for task in tasks) else None,
        metric=", ".join(dict.fromkeys(task.metric for task in tasks)),
        fingerprint=short_hash([task.fingerprint for task in tasks]),
        members=tuple(task.name for task in tasks),
        chance=joined(task.chance for task in tasks),
        constant=joined(task.constant for task in tasks),
        original=joined(task.original for task in tasks),
        most={each: joined(task.most[each] for task in tasks) for each in first.most},
        least={each: joined(task.least[each] for task in tasks) for each in first.least},
        random=tuple(map(joined, zip(*(task.random for task in tasks), strict=True))),
    )


class HeldOutRows(Frozen):
    """The probability given to the right choice, on one ability's held-out items."""

    chance: Rows
    original: Rows
    # By the ability whose most important weights were zeroed.
    masked: dict[str, Rows]


class Profile(Record):
    """One model's scores under one set of masks, on every task that was run."""

    spec: ProfileSpec
    date: AwareDatetime
    versions: dict[str, str]
    # The share of its weights that a mask has in common with each other, in the abilities' order.
    overlap: tuple[tuple[float, ...], ...]
    held_out: dict[str, HeldOutRows]
    tasks: tuple[TaskRows, ...]

    @model_validator(mode="after")
    def _has_every_ability(self) -> Self:
        names = {ability.name for ability in self.spec.abilities}
        parts = [part for task in self.tasks for part in (task.most, task.least)]
        parts += [rows.masked for rows in self.held_out.values()]
        sizes = {len(self.overlap), *map(len, self.overlap)}
        if any(set(part) != names for part in parts) or sizes != {len(names)}:
            raise ValueError("an ability is missing")
        return self


def profiles_dir(workspace: Workspace) -> Path:
    return workspace.root / "profiles"


def profile_paths(workspace: Workspace) -> list[Path]:
    return sorted(profiles_dir(workspace).glob("[!.]*.json")) if workspace.exists() else []


def stored_tasks(workspace: Workspace, spec: ProfileSpec) -> tuple[TaskRows, ...]:
    path = _path(workspace, spec)
    return Profile.read(path).tasks if path.is_file() else ()


def store_profile(workspace: Workspace, profile: Profile) -> None:
    """Adds a profile's tasks to the stored ones, replacing any with the same settings."""
    with workspace.lock("profiles"):
        stored = stored_tasks(workspace, profile.spec)
        tasks = {task.setting: task for task in stored + profile.tasks}
        profile.model_copy(update={"tasks": tuple(tasks.values())}).write(
            _path(workspace, profile.spec)
        )


def _path(workspace: Workspace, spec: ProfileSpec) -> Path:
    return profiles_dir(workspace) / f"{spec.name}.json"
