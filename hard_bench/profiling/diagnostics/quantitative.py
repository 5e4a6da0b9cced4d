"""Quantities: arithmetic, bare and in short stories.

3 + 4 and 7 - 4 are one fact, as are 3 × 4 and 12 / 4, whether bare or in a story.
"""

from hard_bench.profiling.diagnostics.drawing import (
    NAMES,
    Draw,
    Problem,
    among,
    kinds_of,
    listed,
    numeric,
    words,
)

_GOODS = words("apples books coins pens cards eggs stamps shells marbles stickers")
_SUMS = (
    "What is {} + {}?",
    "What is {} plus {}?",
    "Add {} and {}.",
    "What is the sum of {} and {}?",
)
_DIFFERENCES = (
    "What is {0} - {1}?",
    "What is {0} minus {1}?",
    "Subtract {1} from {0}.",
    "What must be added to {1} to make {0}?",
)
_PRODUCTS = (
    "What is {} * {}?",
    "What is {} times {}?",
    "Multiply {} by {}.",
    "What is the product of {} and {}?",
)
_QUOTIENTS = (
    "What is {0} / {1}?",
    "What is {0} divided by {1}?",
    "Divide {0} by {1}.",
    "How many times does {1} go into {0}?",
)
_RANKS = (("smallest", "lowest"), ("second smallest", "second largest"), ("largest", "highest"))
_SHARES = {
    2: ("half", "50%"),
    3: ("a third", "one third"),
    4: ("a quarter", "25%"),
    5: ("a fifth", "20%"),
    10: ("a tenth", "10%"),
}


def addition(draw: Draw) -> Problem:
    a, b, fact = _addends(draw)
    return numeric(draw, draw.pick(_SUMS).format(a, b), a + b, fact)


def subtraction(draw: Draw) -> Problem:
    a, b, fact = _addends(draw)
    return numeric(draw, draw.pick(_DIFFERENCES).format(a + b, b), a, fact)


def multiplication(draw: Draw) -> Problem:
    a, b, fact = _factors(draw)
    return numeric(draw, draw.pick(_PRODUCTS).format(a, b), a * b, fact, draw.pick((a, b)))


def division(draw: Draw) -> Problem:
    a, b, fact = _factors(draw)
    return numeric(draw, draw.pick(_QUOTIENTS).format(a * b, b), a, fact)


def fraction(draw: Draw) -> Problem:
    parts, share = draw.pick(list(_SHARES)), draw.number(2, 25)
    wording = draw.pick(("What is {} of {}?", "Find {} of {}.", "How much is {} of {}?"))
    question = wording.format(draw.pick(_SHARES[parts]), parts * share)
    return numeric(draw, question, share, ("product", *sorted((parts, share))))


def change_story(draw: Draw) -> Problem:
    (a, b, fact), (name, other), goods = _addends(draw), draw.sample(NAMES, 2), draw.pick(_GOODS)
    stories = (
        (f"{name} has {a} {goods} and gets {b} more. How many does {name} have now?", a + b),
        (f"{name} has {a} {goods} and {other} has {b}. How many do they have together?", a + b),
        (f"{name} has {a + b} {goods} and gives away {b}. How many are left?", a),
        (f"{name} has {a + b} {goods} and {other} has {b}. How many more does {name} have?", a),
    )
    return numeric(draw, *draw.pick(stories), fact)


def group_story(draw: Draw) -> Problem:
    (a, b, fact), name, goods = _factors(draw), draw.pick(NAMES), draw.pick(_GOODS)
    stories = (
        (f"{name} has {a} boxes with {b} {goods} in each. How many {goods} is that?", a * b),
        (f"{name} buys {a} {goods} at {b} cents each. How many cents is that?", a * b),
        (f"{b} children share {a * b} {goods} equally. How many does each get?", a),
        (f"{name} packs {a * b} {goods} into bags of {b}. How many bags does that make?", a),
    )
    return numeric(draw, *draw.pick(stories), fact)


def two_steps(draw: Draw) -> Problem:
    start, gain, name = draw.number(5, 20), draw.number(2, 9), draw.pick(NAMES)
    loss = draw.pick([count for count in range(2, start) if count != gain])
    wordings = (
        f"What is {start} + {gain} - {loss}?",
        f"Start with {start}, add {gain}, then subtract {loss}. What is the result?",
        f"{name} has {start} {draw.pick(_GOODS)}, gets {gain} more and then gives away {loss}. "
        "How many are left?",
    )
    return numeric(draw, draw.pick(wordings), start + gain - loss, (start, gain, loss))


def comparison(draw: Draw) -> Problem:
    values = draw.sample(range(1, draw.pick((20, 100))), 3)
    place = draw.number(0, 2)
    rank = draw.pick(_RANKS[place])
    shown = [str(value) for value in values]
    wordings = (
        f"Which is the {rank} value: {listed(shown, 'or')}?",
        f"Of {listed(shown)}, which is the {rank} number?",
    )
    return among(draw.pick(wordings), str(sorted(values)[place]), shown, frozenset(values))


def _addends(draw: Draw) -> tuple[int, int, tuple[object, ...]]:
    top = draw.pick((10, 20, 50))
    a, b = draw.number(2, top), draw.number(2, top)
    return a, b, ("sum", *sorted((a, b)))


def _factors(draw: Draw) -> tuple[int, int, tuple[object, ...]]:
    a, b = draw.number(2, 15), draw.number(2, 10)
    return a, b, ("product", *sorted((a, b)))


QUANTITATIVE = kinds_of(
    addition,
    change_story,
    multiplication,
    comparison,
    subtraction,
    group_story,
    division,
    fraction,
    two_steps,
)
