"""Deduction, of what must be so given the premises, and induction, of the rule behind examples."""

from collections.abc import Sequence
from itertools import accumulate
from string import ascii_uppercase

from hard_bench.profiling.diagnostics.drawing import (
    CITIES,
    COLORS,
    CONTAINERS,
    FOODS,
    JOBS,
    NAMES,
    OBJECTS,
    PETS,
    WRONG_CHOICES,
    Draw,
    Problem,
    Scale,
    among,
    kinds_of,
    line_of_three,
    listed,
    numeric,
    told,
    words,
)

# Things that hold of a person: one way to say it, the way to ask it, and its values.
_TRAITS = (
    ("lives in {}", "Where does {} live?", CITIES),
    ("wears only {}", "What color does {} wear?", COLORS),
    ("eats only {}", "What does {} eat?", FOODS),
)
_RULES = ("every {job} {trait}", "anyone who is a {job} {trait}", "a {job} always {trait}")
_WEATHER = words("rainy sunny windy snowy foggy")
_SCALES = [
    Scale(
        f"is {more}er than",
        f"is {less}er than",
        (f"Who is the {more}est?", f"Who is the second {more}est?", f"Who is the {less}est?"),
    )
    for more, less in (("tall", "short"), ("old", "young"), ("fast", "slow"), ("rich", "poor"))
]


def syllogism(draw: Draw) -> Problem:
    trait, ask, pool = draw.pick(_TRAITS)
    count, name, rule = draw.number(2, 3), draw.pick(NAMES), draw.pick(_RULES[:2])
    jobs, values = draw.sample(JOBS, count), draw.sample(pool, count)
    rules = [
        rule.format(job=job, trait=trait.format(value))
        for job, value in zip(jobs, values, strict=True)
    ]
    question = told([*draw.shuffled(rules), f"{name} is a {jobs[0]}"], ask.format(name))
    return among(question, values[0], values, (jobs[0], values[0]))


def conditional(draw: Draw) -> Problem:
    what, verb, pool = draw.pick(
        (("What color", "wear", COLORS), ("What", "eat", FOODS), ("Which city", "visit", CITIES))
    )
    count, name = draw.number(2, 3), draw.pick(NAMES)
    skies, values = draw.sample(_WEATHER, count), draw.sample(pool, count)
    rule = draw.pick(("if it is {0}, {1}", "{1} whenever it is {0}", "on {0} days, {1}"))
    rules = [
        rule.format(sky, f"{name} {verb}s {value}")
        for sky, value in zip(skies, values, strict=True)
    ]
    ask = f"{what} does {name} {verb} today?"
    question = told([*draw.shuffled(rules), f"today it is {skies[0]}"], ask)
    return among(question, values[0], values, (skies[0], values[0]))


def chain(draw: Draw) -> Problem:
    trait, ask, pool = draw.pick(_TRAITS)
    name, jobs, values = draw.pick(NAMES), draw.sample(JOBS, 4), draw.sample(pool, 2)
    rule = draw.pick(_RULES[:2])
    rules = [rule.format(job=jobs[i], trait=f"is a {jobs[i + 2]}") for i in (0, 1)]
    rules += [rule.format(job=jobs[i + 2], trait=trait.format(values[i])) for i in (0, 1)]
    question = told([*draw.shuffled(rules), f"{name} is a {jobs[0]}"], ask.format(name))
    return among(question, values[0], values, (jobs[0], jobs[2], values[0]))


def yes_or_no(draw: Draw) -> Problem:
    name, (does, does_not), pet = draw.pick(NAMES), draw.sample(JOBS, 2), draw.pick(PETS)
    verb = draw.pick(("own", "feed", "want"))
    rules = [f"every {does} {verb}s a {pet}", f"no {does_not} {verb}s a {pet}"]
    job, answer = draw.pick(((does, "yes"), (does_not, "no")))
    question = told([*draw.shuffled(rules), f"{name} is a {job}"], f"Does {name} {verb} a {pet}?")
    return among(question, answer, ("yes", "no"), (job, pet))


def contrapositive(draw: Draw) -> Problem:
    name, jobs, pets = draw.pick(NAMES), draw.sample(JOBS, 2), draw.sample(PETS, 2)
    rule = draw.pick(_RULES)
    rules = [rule.format(job=jobs[i], trait=f"has a {pets[i]}") for i in (0, 1)]
    either = f"{name} is a {' or a '.join(draw.shuffled(jobs))}"
    ask = draw.pick((f"What is {name}'s job?", f"Which of the two is {name}?"))
    question = told([either, *draw.shuffled(rules), f"{name} has no {pets[1]}"], ask)
    return among(question, jobs[0], jobs, ("lacks", jobs[1], pets[1]))


def elimination(draw: Draw) -> Problem:
    (thing, other), places = draw.sample(OBJECTS, 2), draw.sample(CONTAINERS, draw.number(2, 3))
    options = listed([f"the {place}" for place in draw.shuffled(places)], "or")
    # The clue about the other thing makes the right place as often named as the wrong ones.
    clues = [f"the {other} is not in the {places[0]}"]
    clues += [f"the {thing} is not in the {place}" for place in places[1:]]
    ask = draw.pick((f"Where is the {thing}?", f"Where must the {thing} be?"))
    question = told([f"the {thing} is in {options}", *draw.shuffled(clues)], ask)
    return among(question, places[0], places, (thing, frozenset(places)))


def matching(draw: Draw) -> Problem:
    names, pets = draw.sample(NAMES, 2), draw.sample(PETS, 2)
    one, other = draw.shuffled(pets)
    setting = f"one of {listed(draw.shuffled(names))} has a {one}, and the other has a {other}"
    clue = draw.pick((f"has the {pets[0]}", f"does not have the {pets[1]}"))
    asked = draw.number(0, 1)
    ask, options = draw.pick(
        ((f"Who has the {pets[asked]}?", names), (f"Which pet does {names[asked]} have?", pets))
    )
    question = told([setting, f"{names[0]} {clue}"], ask)
    return among(question, options[asked], options, frozenset(names + pets))


def comparison(draw: Draw) -> Problem:
    return line_of_three(draw, draw.pick(_SCALES), NAMES)


DEDUCTIVE = kinds_of(
    syllogism, conditional, chain, yes_or_no, contrapositive, elimination, matching, comparison
)


_NEXT = (
    "What comes next: {}?",
    "Continue the pattern: {}, ...",
    "A sequence begins {}. What is next?",
    "Look at this series: {}. What follows?",
    "{}, ... What comes next?",
    "Find the rule and give the next term: {}.",
)
_MAPPINGS = ("{} becomes {}", "{} gives {}", "{} turns into {}")
_CYCLES = ("01", "012", "001", "0001", "0011", "0102", "001122")
_QUALITIES = (("heavy", "light"), ("hot", "cold"), ("wet", "dry"), ("new", "old"))
# Their first three letters and their last all differ, and are the choices.
_SPELLED = [word for word in OBJECTS + PETS + FOODS + JOBS if len({*word[:3], word[-1]}) == 4]


def equal_steps(draw: Draw) -> Problem:
    step = draw.pick((1, 1, 2, 2, 3, 4, 5, 10))
    low = draw.number(1, 60)
    terms = [low + step * i for i in range(draw.number(5, 6))]
    if draw.one_in(4):
        terms.reverse()
    return numeric(draw, _ask_next(draw, terms[:-1]), terms[-1], ("steps", low, step))


def growing_steps(draw: Draw) -> Problem:
    start = draw.number(1, 25)
    if draw.one_in(3):
        terms = [start * 2**i for i in range(5)]
    else:
        first, growth = draw.number(1, 4), draw.number(1, 2)
        terms = list(accumulate((first + growth * i for i in range(5)), initial=start))
    return numeric(draw, _ask_next(draw, terms[:-1]), terms[-1], tuple(terms))


def letter_steps(draw: Draw) -> Problem:
    step, length = draw.pick((1, 1, 2, 3)), draw.number(4, 6)
    low = draw.number(0, 25 - step * (length - 1))
    terms = list(ascii_uppercase[low::step][:length])
    if draw.one_in(3):
        terms.reverse()
    wrong = draw.sample((one for one in ascii_uppercase if one not in terms), WRONG_CHOICES)
    return Problem(_ask_next(draw, terms[:-1]), terms[-1], wrong, (("letters", low, step),))


def cycle(draw: Draw) -> Problem:
    shape = draw.pick(_CYCLES)
    parts = draw.sample(draw.pick((COLORS, PETS, OBJECTS)), len(set(shape)))
    terms = [parts[int(slot)] for slot in shape * 4]
    shown = draw.number(2 * len(shape) + 1, 3 * len(shape))
    return among(_ask_next(draw, terms[:shown]), terms[shown], parts, (shape, frozenset(parts)))


def number_rule(draw: Draw) -> Problem:
    times, plus = draw.pick(
        ((1, draw.number(1, 10)), (1, -draw.number(1, 3)), (draw.number(2, 5), 0))
    )
    *inputs, asked = draw.sample(range(max(1, 1 - plus), 21), 4)
    question = _ask_mapping(draw, [(value, value * times + plus) for value in inputs], asked)
    return numeric(draw, question, asked * times + plus, (times, plus, asked))


def word_rule(draw: Draw) -> Problem:
    places = (0, 1, 2, -1)
    place = draw.pick(places)
    *examples, asked = draw.sample(_SPELLED, 4)
    # The third letter of "fish", "rice" and "spoon" is also the second from the end.
    while _places_that_fit(examples, place) > 1:
        *examples, asked = draw.sample(_SPELLED, 4)
    question = _ask_mapping(draw, [(f'"{w}"', f'"{w[place]}"') for w in examples], f'"{asked}"')
    return among(question, asked[place], [asked[i] for i in places], (asked, place))


def generalization(draw: Draw) -> Problem:
    """Either the color or the thing decides the quality, and the examples rule out the other."""
    colors, things = draw.sample(COLORS, 3), draw.sample(OBJECTS, 3)
    qualities, by_color = draw.shuffled(draw.pick(_QUALITIES)), draw.one_in(2)
    seen = [
        f"the {colors[c]} {things[t]} is {qualities[c if by_color else t]}"
        for c in (0, 1)
        for t in (0, 1)
    ]
    new = f"{colors[0]} {things[2]}" if by_color else f"{colors[2]} {things[0]}"
    ask = draw.pick(("By this pattern, what is the {} like?", "What is the {} likely to be?"))
    basis = ((colors if by_color else things)[0], qualities[0])
    return among(told(draw.shuffled(seen), ask.format(new)), qualities[0], qualities, basis)


def _places_that_fit(examples: Sequence[str], place: int) -> int:
    shortest = min(map(len, examples))
    return sum(
        all(word[other] == word[place] for word in examples) for other in range(-shortest, shortest)
    )


def _ask_next(draw: Draw, terms: Sequence[object]) -> str:
    return draw.pick(_NEXT).format(", ".join(map(str, terms)))


def _ask_mapping(draw: Draw, pairs: Sequence[tuple[object, object]], asked: object) -> str:
    wording = draw.pick(_MAPPINGS)
    shown = ", ".join(wording.format(*pair) for pair in pairs)
    return f"Under one rule, {shown}. Then {wording.format(asked, 'what')}?"


INDUCTIVE = kinds_of(
    equal_steps, cycle, number_rule, generalization, letter_steps, growing_steps, word_rule
)
