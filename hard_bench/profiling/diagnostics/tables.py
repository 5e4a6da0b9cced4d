"""Questions from tables: common sense, knowledge, semantic relationships and analogies.

A table of facts in `<ability>.yaml` has:
    facts     each answer, with the subject or subjects that it is the answer for
    ask       wordings that give a subject: {x}, {X} capitalized, {ax} and {Ax} with "a" or "an";
              {name} is any person
    ask_back  wordings that give the answer and ask for its one subject
    close     groups of answers too near in meaning to serve as wrong choices for each other
"""

from collections import Counter
from functools import cache, partial
from importlib.resources import files
from typing import Any

import yaml

from hard_bench.profiling.diagnostics.drawing import (
    NAMES,
    WRONG_CHOICES,
    Draw,
    Problem,
    QuestionType,
    capitalized,
    with_article,
)
from hard_bench.profiling.diagnostics.sets import HELD_OUT_EVERY

_SHORTLIST = 8
Fact = tuple[str, str]


class _Part:
    """Asks about the facts of one table that belong to one part of a set."""

    def __init__(self, fields: dict[str, Any], facts: list[Fact]) -> None:
        self._facts = facts
        self._wordings = [(text, False) for text in fields["ask"]]
        self._wordings += [(text, True) for text in fields.get("ask_back", [])]
        self._subjects = {answer: subject for subject, answer in facts_of(fields)}
        self._shares = Counter(answer for _, answer in facts)
        self._offered = Counter[str]()
        self._unlike = {}
        for answer in self._shares:
            near = {answer}.union(*(group for group in fields.get("close", []) if answer in group))
            self._unlike[answer] = [other for other in self._subjects if other not in near]

    def problem(self, draw: Draw) -> Problem:
        row = draw.deal(self, range(len(self._facts)))
        column = draw.deal((self, row), range(len(self._wordings)))
        fact, (wording, back) = self._facts[row], self._wordings[column]
        given, answer = fact[::-1] if back else fact
        wrong = [self._subjects[one] if back else one for one in self._wrong(draw, fact[1])]
        # The name is not drawn, or two questions could differ in nothing else.
        name, one = NAMES[(row + 7 * column) % len(NAMES)], with_article(given)
        question = wording.format(
            x=given, X=capitalized(given), ax=one, Ax=capitalized(one), name=name
        )
        return Problem(question, answer, wrong, (frozenset(fact),))

    def _wrong(self, draw: Draw, answer: str) -> list[str]:
        """This part's least offered answers, so that no choice is right more often than another.

        If both parts offered the whole table, a choice that is never right in one part would be
        the answer in the other. So the other part's answers only make up a shortfall.
        """
        own = [one for one in self._unlike[answer] if one in self._shares]
        drawn = draw.sample(own, min(len(own), _SHORTLIST))
        drawn.sort(key=lambda one: self._offered[one] / self._shares[one])
        wrong = drawn[:WRONG_CHOICES]
        self._offered.update(wrong)
        others = (one for one in self._unlike[answer] if one not in self._shares)
        return wrong + draw.sample(others, WRONG_CHOICES - len(wrong))


@cache
def read_tables(ability: str) -> dict[str, Any]:
    text = (files(__package__) / f"{ability}.yaml").read_text(encoding="utf-8")
    # The base loader leaves "No", "true" and "1066" as text.
    return dict(yaml.load(text, yaml.BaseLoader))


def facts_of(fields: dict[str, Any]) -> list[Fact]:
    """A table's subjects, each with its answer."""
    return [
        (subject, answer)
        for answer, subjects in fields["facts"].items()
        for subject in ([subjects] if isinstance(subjects, str) else subjects)
    ]


def fact_kinds(ability: str, draw: Draw) -> tuple[list[QuestionType], list[QuestionType]]:
    """The kinds of question for the items and for the held-out part, with no fact in common."""
    main, held = [], []
    for name, fields in read_tables(ability).items():
        # With each answer's facts side by side, every fifth fact is an even sample of the answers.
        answers = draw.shuffled(list(fields["facts"]))
        facts = sorted(draw.shuffled(facts_of(fields)), key=lambda fact: answers.index(fact[1]))
        aside = facts[HELD_OUT_EVERY // 2 :: HELD_OUT_EVERY]
        rest = [fact for fact in facts if fact not in aside]
        main.append(QuestionType(name, _Part(fields, rest).problem, len(facts)))
        held.append(QuestionType(name, _Part(fields, aside).problem, len(facts)))
    return main, held


_ANALOGIES = (
    "{A} is to {b} as {c} is to what?",
    "Complete the analogy: {a} is to {b} as {c} is to ...",
    "{a} : {b} :: {c} : ?",
    'Which word relates to "{c}" as "{b}" relates to "{a}"?',
    'If "{a}" goes with "{b}", what goes with "{c}" in the same way?',
    'The first pair is "{a}" and "{b}". A matching pair is "{c}" and what?',
    'Just as "{a}" leads to "{b}", "{c}" leads to which word?',
    'By analogy with "{a}, {b}", which word should follow "{c}"?',
)


def analogy_kinds() -> list[QuestionType]:
    """Analogies carry the relation of one pair of words over to another word."""
    found = []
    for name, lines in read_tables("analogical").items():
        rows = [line.split(", ") for line in lines]
        found.append(QuestionType(name, partial(_analogy, name, rows), weight=len(rows[0]) - 1))
    return found


def _analogy(table: str, rows: list[list[str]], draw: Draw) -> Problem:
    relation = draw.number(1, len(rows[0]) - 1)
    example = target = draw.deal(table, rows)
    while target[relation] == example[relation]:
        target = draw.deal(table, rows)
    # The word's other relatives are the wrong choices, so that association alone does not answer.
    wrong = [word for word in target[1:] if word != target[relation]]
    question = draw.pick(_ANALOGIES).format(
        a=example[0], A=capitalized(example[0]), b=example[relation], c=target[0]
    )
    return Problem(question, target[relation], wrong, ((table, example[0]), (table, target[0])))
