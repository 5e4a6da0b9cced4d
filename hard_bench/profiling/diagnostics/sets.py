"""The abilities, and the set of questions that stands for each."""

from hard_bench.catalog.task import Frozen
from hard_bench.records.versioned import Record

ABILITIES = {
    "analogical": "Analogical reasoning",
    "commonsense": "Commonsense and causal reasoning",
    "deductive": "Deductive reasoning",
    "inductive": "Inductive reasoning",
    "quantitative": "Quantitative reasoning",
    "spatial": "Spatial reasoning",
    "temporal": "Temporal reasoning",
    "recall": "Contextual recall",
    "knowledge": "Long-term knowledge",
    "semantic": "Semantic relationships",
}
HELD_OUT_EVERY = 5


class Item(Frozen):
    """One multiple-choice question. `answer` is the position of the right choice, from 0."""

    question: str
    choices: tuple[str, ...]
    answer: int


class DiagnosticSet(Record):
    """The questions for one ability.

    `items` find an ability's weights and `held_out` checks them. A prefix is a fair sample.
    """

    ability: str
    title: str
    origin: str
    seed: int | None = None
    generator_version: int | None = None
    items: tuple[Item, ...]
    held_out: tuple[Item, ...]
