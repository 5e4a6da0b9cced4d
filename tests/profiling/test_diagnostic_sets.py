"""The generated sets: right, distinct, balanced, free of shortcuts, and the same everywhere."""

import hashlib
import os
import re
import subprocess
import sys
from collections import Counter
from functools import cache

import pytest
from diagnostic_solvers import (
    SOLVERS,
    TABLED,
    analogy_readings,
    table_facts,
    table_readings,
    tables,
)
from launching import ROOT

from hard_bench.profiling.diagnostics.assembly import draw_items, generate
from hard_bench.profiling.diagnostics.sets import ABILITIES

# Of seed 0's items. If one changes, raise GENERATOR_VERSION with it.
PINNED = {
    "analogical": "6b2e954734c6",
    "commonsense": "965a9c5cf776",
    "deductive": "6b1fde9e8dfd",
    "inductive": "7b6a3bbae1b3",
    "quantitative": "aa25b865abc8",
    "spatial": "0ce8c5af5894",
    "temporal": "2023536d5085",
    "recall": "ec369d5d431d",
    "knowledge": "4d69136f028e",
    "semantic": "84c10130b834",
}
each_ability = pytest.mark.parametrize("ability", ABILITIES)
made, drawn = cache(generate), cache(draw_items)


def everything(ability, seed=0):
    return made(ability, seed).items + made(ability, seed).held_out


def right(item):
    return item.choices[item.answer]


def above_chance(items, score):
    """What picking the choice of the highest score gains over guessing. Ties are shared."""
    gain = 0
    for item in items:
        scores = [score(choice, item) for choice in item.choices]
        gain += (scores[item.answer] == max(scores)) / scores.count(max(scores)) - 1 / len(scores)
    return gain / len(items)


@each_ability
@pytest.mark.parametrize("seed", [0, 1])
def test_a_solver_finds_the_marked_answer_and_no_other(ability, seed):
    for item in everything(ability, seed):
        assert SOLVERS[ability](item.question, item.choices) == {right(item)}, item


@each_ability
@pytest.mark.parametrize("seed", [0, 1])
def test_no_question_and_no_choice_comes_twice(ability, seed):
    found, items = made(ability, seed), everything(ability, seed)
    assert (len(found.items), len(found.held_out)) == (2000, 500)
    assert len({item.question.lower() for item in items}) == 2500
    assert all(2 <= len(set(item.choices)) == len(item.choices) <= 4 for item in items)
    assert not [item for item in items if re.search(r"[{}]|  |\b[Aa] [aeio]", item.question)]


@pytest.mark.parametrize("ability", TABLED)
def test_no_wrong_choice_is_close_to_the_answer(ability):
    for name, table in tables(ability).items():
        assert {one for group in table.get("close", ()) for one in group} <= set(table["facts"])
        subjects = {answer: subject for subject, answer in table_facts(table)}
        groups = [set(group) for group in table.get("close", ())]
        if "ask_back" in table:
            groups += [{subjects[one] for one in group} for group in groups]
        for item in (one.item for one in drawn(ability, 0) if one.kind == name):
            near = set().union(*(group for group in groups if right(item) in group))
            assert near & set(item.choices) <= {right(item)}, item


def table_fact(ability, item):
    return {frozenset((a, b.lower())) for _, a, b in table_readings(ability, item.question)}


def analogy_rows(ability, item):
    return {(name, row) for name, *rows, _ in analogy_readings(item.question) for row in rows}


def number_fact(ability, item):
    """3 + 4 and 7 - 4 are one fact, as are 3 × 4 and 12 / 4."""
    numbers = [int(number) for number in re.findall(r"\b\d+\b(?!%)", item.question)]
    return {tuple(sorted([*numbers, int(right(item))]))} if len(numbers) == 2 else set()


@pytest.mark.parametrize(
    ("ability", "read"),
    [
        *((ability, table_fact) for ability in TABLED),
        ("analogical", analogy_rows),
        ("quantitative", number_fact),
    ],
)
def test_no_held_out_question_rewords_a_fact_of_the_items(ability, read):
    main, held = (
        {fact for item in part for fact in read(ability, item)}
        for part in (made(ability, 0).items, made(ability, 0).held_out)
    )
    assert len(held) >= 30
    assert not main & held


@each_ability
def test_a_puzzle_stays_in_one_part(ability):
    main, held = (
        {puzzle for one in drawn(ability, 0) if one.held_out == part for puzzle in one.basis}
        for part in (False, True)
    )
    assert held and not main & held


@each_ability
@pytest.mark.parametrize("held_out", [False, True])
def test_every_prefix_is_balanced_in_positions_and_kinds(ability, held_out):
    part = [one for one in drawn(ability, 0) if one.held_out == held_out]
    in_all = Counter(one.kind for one in drawn(ability, 0))
    positions, kinds = {size: [0] * size for size in (2, 3, 4)}, Counter()
    for length, one in enumerate(part, start=1):
        counts = positions[len(one.item.choices)]
        counts[one.item.answer] += 1
        kinds[one.kind] += 1
        assert max(counts) - min(counts) <= 1
        assert all(abs(kinds[kind] - length * in_all[kind] / 2500) < 2 for kind in in_all), length
    assert {one.kind for one in part[:40]} == set(in_all)


@each_ability
def test_the_look_of_a_choice_does_not_give_it_away(ability):
    """In either direction: the shortest choice would be as good a shortcut as the longest."""
    cues = {
        "length": lambda choice, item: len(choice),
        "mentions": lambda choice, item: item.question.count(choice),
        "last mention": lambda choice, item: item.question.rfind(choice),
        "order": lambda choice, item: sorted(item.choices, key=lambda c: (len(c), c)).index(choice),
    }
    for name, cue in cues.items():
        for sign in (1, -1):
            gain = above_chance(everything(ability), lambda *a, c=cue, s=sign: s * c(*a))
            assert gain < 0.06, (name, sign)


@each_ability
def test_how_often_a_choice_is_right_does_not_answer_the_held_out_part(ability):
    found = made(ability, 0)
    wins, expected = Counter(map(right, found.items)), Counter()
    for item in found.items:
        expected.update(dict.fromkeys(item.choices, 1 / len(item.choices)))
    cues = {
        "rate": lambda choice: (wins[choice] + 1) / (expected[choice] + 1),
        "times offered": lambda choice: expected[choice],
    }
    for name, cue in cues.items():
        for sign in (1, -1):
            gain = above_chance(found.held_out, lambda one, _, c=cue, s=sign: s * c(one))
            assert gain < 0.1, (name, sign)


def digest(items):
    rows = [(item.question, item.choices, item.answer) for item in items]
    return hashlib.sha256(ascii(rows).encode()).hexdigest()[:12]


def test_seed_0_gives_the_pinned_items_here_and_in_another_process():
    assert {ability: digest(everything(ability)) for ability in ABILITIES} == PINNED
    assert made("recall", 0).generator_version == 1
    script = (
        "import hashlib\n"
        "from hard_bench.profiling.diagnostics.assembly import ABILITIES, generate\n"
        "for found in map(generate, ABILITIES):\n"
        "    rows = [(i.question, i.choices, i.answer) for i in found.items + found.held_out]\n"
        "    print(hashlib.sha256(ascii(rows).encode()).hexdigest()[:12])"
    )
    env = {**os.environ, "PYTHONHASHSEED": "12345", "LC_ALL": "C"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=env, text=True)
    assert output.split() == list(PINNED.values())


@each_ability
def test_another_seed_gives_other_items(ability):
    assert len(set(everything(ability, 0)) & set(everything(ability, 1))) < 250


@each_ability
def test_the_docs_show_a_real_item(ability):
    page = (ROOT / "docs" / "concepts" / "diagnostics.md").read_text(encoding="utf-8")
    (example,) = re.findall(rf"\| `{ability}` \| (.*) \| (.*) \|", page)
    assert example in {(item.question, right(item)) for item in everything(ability)}
