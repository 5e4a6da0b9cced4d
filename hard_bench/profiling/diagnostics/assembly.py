"""Chooses a profile's diagnostic sets, and draws ours as distinct, balanced items."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hard_bench.errors import HardBenchError
from hard_bench.profiling.diagnostics import logic, quantitative, recall, space_and_time, tables
from hard_bench.profiling.diagnostics.drawing import Draw, Problem, QuestionType
from hard_bench.profiling.diagnostics.files import read_sets
from hard_bench.profiling.diagnostics.sets import ABILITIES, HELD_OUT_EVERY, DiagnosticSet, Item


def choose_sets(
    paths: Sequence[Path],
    abilities: Sequence[str],
    seed: int,
    items: int | None = None,
    held_out: int | None = None,
) -> list[DiagnosticSet]:
    """The user's sets if there are `paths`, else ours. None stands for all the items."""
    own = read_sets(*paths)
    names = [each.ability for each in own] or list(ABILITIES)
    if absent := [name for name in abilities if name not in names]:
        raise HardBenchError(f"There is no ability {absent[0]!r}. Choose from: {', '.join(names)}.")
    wanted = [name for name in names if name in abilities or not abilities]
    sets = [s for s in own if s.ability in wanted] or [generate(name, seed) for name in wanted]
    return [
        each.model_copy(update={"items": each.items[:items], "held_out": each.held_out[:held_out]})
        for each in sets
    ]


# Raise this with any change to the items: a set is known by its ability, its seed and this.
GENERATOR_VERSION = 1
ITEMS = 2000
ORIGIN = "Made by Hard-Bench's model-written generators and fact tables; not validated by experts."
_TRIES = 1000
# The other abilities have a table each.
_PUZZLES = {
    "deductive": logic.DEDUCTIVE,
    "inductive": logic.INDUCTIVE,
    "quantitative": quantitative.QUANTITATIVE,
    "spatial": space_and_time.SPATIAL,
    "temporal": space_and_time.TEMPORAL,
    "recall": recall.RECALL,
}


class Drawn(NamedTuple):
    item: Item
    held_out: bool
    kind: str
    basis: tuple[Hashable, ...]


def generate(ability: str, seed: int = 0) -> DiagnosticSet:
    """2,000 distinct items, and 500 more that are held out. The same on every machine."""
    drawn = draw_items(ability, seed)
    return DiagnosticSet(
        ability=ability,
        title=ABILITIES[ability],
        origin=ORIGIN,
        seed=seed,
        generator_version=GENERATOR_VERSION,
        items=tuple(one.item for one in drawn if not one.held_out),
        held_out=tuple(one.item for one in drawn if one.held_out),
    )


def draw_items(ability: str, seed: int) -> list[Drawn]:
    """Draws a set's items and its held-out items.

    The two parts grow side by side, and a fact belongs to the part that first draws it.
    """
    draw = Draw(f"{ability} {seed}")
    if ability in _PUZZLES:
        main_kinds = held_kinds = _PUZZLES[ability]
    elif ability == "analogical":
        main_kinds = held_kinds = tables.analogy_kinds()
    else:
        main_kinds, held_kinds = tables.fact_kinds(ability, draw)
    asked: set[str] = set()
    owners: dict[Hashable, bool] = {}

    def new_problem(kind: QuestionType, held_out: bool) -> Problem | None:
        for _ in range(_TRIES):
            problem = kind.make(draw)
            if problem.question not in asked and all(
                owners.get(fact, held_out) == held_out for fact in problem.basis
            ):
                asked.add(problem.question)
                owners.update(dict.fromkeys(problem.basis, held_out))
                return problem
        return None

    def part(kinds: list[QuestionType], held_out: bool) -> Iterator[Drawn]:
        left, used = list(kinds), Counter[str]()
        while True:
            # The kind furthest behind its share goes next, so that every prefix is a fair sample.
            kind = min(left, key=lambda kind: (used[kind.name] + 0.5) / kind.weight)
            if problem := new_problem(kind, held_out):
                used[kind.name] += 1
                yield Drawn(_item(draw, problem, held_out), held_out, kind.name, problem.basis)
            else:
                left.remove(kind)

    main, held = part(main_kinds, False), part(held_kinds, True)
    drawn: list[Drawn] = []
    for _ in range(ITEMS // (HELD_OUT_EVERY - 1)):
        drawn += [*islice(main, HELD_OUT_EVERY - 1), next(held)]
    return drawn


def _item(draw: Draw, problem: Problem, held_out: bool) -> Item:
    choices = draw.shuffled(problem.wrong)
    position = draw.deal(("position", held_out, len(choices)), range(len(choices) + 1))
    choices.insert(position, problem.answer)
    return Item(question=problem.question, choices=tuple(choices), answer=position)
