"""Recall: find in the text what it said. Every choice is in the text, and equally often."""

from hard_bench.profiling.diagnostics.drawing import (
    CITIES,
    COLORS,
    FOODS,
    JOBS,
    NAMES,
    OBJECTS,
    PETS,
    ROOMS,
    Draw,
    Problem,
    among,
    kinds_of,
    listed,
    told,
    words,
)

# What is said of a person, how to ask for the value, and the values.
_TRAITS = (
    ("lives in {}", "Where does {} live?", CITIES),
    ("has a {}", "Which animal does {} have?", PETS),
    ("works as a {}", "What is {}'s job?", JOBS),
    ("ordered {}", "What did {} order?", FOODS),
    ("drives a {} car", "What color is {}'s car?", COLORS),
    ("is in the {}", "Where is {}?", ROOMS),
)
_NUMBERS = (
    ("{} is in room {}", "Which room is {} in?"),
    ("{} is {} years old", "How old is {}?"),
    ("{} has ticket number {}", "What is {}'s ticket number?"),
    ("{} scored {} points", "How many points did {} score?"),
)
_ORDINALS = words("first second third fourth")


def detail(draw: Draw) -> Problem:
    trait, ask, pool = draw.pick(_TRAITS)
    names, values, statements = _people(draw, "{} " + trait, pool)
    return among(told(statements, ask.format(names[0])), values[0], values, (names[0], values[0]))


def who(draw: Draw) -> Problem:
    trait, _, pool = draw.pick(_TRAITS)
    names, values, statements = _people(draw, "{} " + trait, pool)
    question = told(statements, f"Who {trait.format(values[0])}?")
    return among(question, names[0], names, (names[0], values[0]))


def number(draw: Draw) -> Problem:
    wording, ask = draw.pick(_NUMBERS)
    names, values, statements = _people(draw, wording, tuple(map(str, range(10, 90))))
    return among(told(statements, ask.format(names[0])), values[0], values, (names[0], values[0]))


def word_list(draw: Draw) -> Problem:
    shown, place = draw.sample(OBJECTS + PETS + FOODS, 4), draw.number(0, 3)
    name = draw.pick(NAMES)
    wordings = (
        f"Here is a list: {', '.join(shown)}. What is the {_ORDINALS[place]} word in the list?",
        f"{name} said these words: {', '.join(shown)}. Which did {name} say {_ORDINALS[place]}?",
    )
    return among(draw.pick(wordings), shown[place], shown, frozenset(shown))


def two_details(draw: Draw) -> Problem:
    (trait, ask, pool), (aside, _, other_pool) = draw.sample(_TRAITS, 2)
    names, values, others = (draw.sample(one, 3) for one in (NAMES, pool, other_pool))
    statements = [
        f"{name} {listed(draw.shuffled((trait.format(value), aside.format(other))))}"
        for name, value, other in zip(names, values, others, strict=True)
    ]
    question = told(draw.shuffled(statements), ask.format(names[0]))
    return among(question, values[0], values, (names[0], values[0]))


def description(draw: Draw) -> Problem:
    count, name = draw.number(2, 4), draw.pick(NAMES)
    colors, things = draw.sample(COLORS, count), draw.sample(OBJECTS, count)
    seen = draw.shuffled([f"a {colors[i]} {things[i]}" for i in range(count)])
    story = f"{name} {draw.pick(('bought', 'found', 'packed'))} {listed(seen)}"
    ask, options = draw.pick(
        ((f"What color was the {things[0]}?", colors), (f"Which thing was {colors[0]}?", things))
    )
    return among(told([story], ask), options[0], options, (colors[0], things[0]))


def _people(
    draw: Draw, wording: str, pool: tuple[str, ...]
) -> tuple[list[str], list[str], list[str]]:
    count = draw.pick((2, 3, 4, 4))
    names, values = draw.sample(NAMES, count), draw.sample(pool, count)
    statements = [wording.format(*pair) for pair in zip(names, values, strict=True)]
    return names, values, draw.shuffled(statements)


RECALL = kinds_of(detail, who, number, word_list, two_details, description)
