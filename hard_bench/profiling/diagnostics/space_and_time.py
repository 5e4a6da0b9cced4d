"""Space (positions, directions and movement) and time (calendars, clocks and order)."""

from collections.abc import Sequence

from hard_bench.profiling.diagnostics.drawing import (
    CONTAINERS,
    EVENTS,
    NAMES,
    OBJECTS,
    ROOMS,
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
from hard_bench.progress import counted

# Both clockwise: corner i lies between directions i and i + 1.
_COMPASS = words("north east south west")
_CORNERS = words("northeast southeast southwest northwest")
_SIDES = (("above", "to the right of", "below", "to the left of"), words("above right below left"))
_PLACES = words("school park bank church library station market bridge tower lake farm museum")
_TURNS = {"right": 1, "around": 2, "left": 3}
_ROWS = (
    Scale(
        "is to the left of",
        "is to the right of",
        ("Which is furthest left?", "Which is in the middle?", "Which is furthest right?"),
    ),
    Scale(
        "is in front of",
        "is behind",
        ("Which is at the front?", "Which is in the middle?", "Which is at the back?"),
    ),
)
_STACKS = (
    Scale(
        "is above", "is below", ("Which is highest?", "Which is in the middle?", "Which is lowest?")
    ),
    Scale(
        "is on top of",
        "is under",
        ("Which is at the top?", "Which is in the middle?", "Which is at the bottom?"),
    ),
)


def row(draw: Draw) -> Problem:
    return line_of_three(draw, draw.pick(_ROWS), OBJECTS, "the ")


def stack(draw: Draw) -> Problem:
    return line_of_three(draw, draw.pick(_STACKS), (*CONTAINERS, "book", "plate", "tray"), "the ")


def viewpoint(draw: Draw) -> Problem:
    way = draw.number(0, 3)
    if draw.one_in(2):
        (one, other), options = draw.sample(_PLACES, 2), _COMPASS
        said, ask = f"{_COMPASS[way]} of", "In which direction is the {} from the {}?"
    else:
        (one, other), options = draw.sample(OBJECTS, 2), _SIDES[1]
        said, ask = _SIDES[0][way], "Where is the {} relative to the {}?"
    statement, basis = f"the {one} is {said} the {other}", frozenset((one, other))
    # The direction that was said is right one time in four, like any other choice.
    if not draw.one_in(4):
        one, other, way = other, one, (way + 2) % 4
    return among(told([statement], ask.format(one, other)), options[way], options, basis)


def containment(draw: Draw) -> Problem:
    things, holders, rooms = (draw.sample(pool, 2) for pool in (OBJECTS, CONTAINERS, ROOMS))
    inside = [f"the {things[i]} is in the {holders[i]}" for i in (0, 1)]
    wording = draw.pick(("the {0} is in the {1}", "{2} carries the {0} to the {1}"))
    placed = [wording.format(holders[i], rooms[i], draw.pick(NAMES)) for i in (0, 1)]
    ask = f"In which room is the {things[0]} now?"
    question = told(draw.shuffled(inside) + draw.shuffled(placed), ask)
    return among(question, rooms[0], rooms, (things[0], holders[0], rooms[0]))


def turning(draw: Draw) -> Problem:
    name, start = draw.pick(NAMES), draw.number(0, 3)
    turns = [draw.pick(list(_TURNS)) for _ in range(draw.pick((1, 2, 2, 3)))]
    end = (start + sum(_TURNS[turn] for turn in turns)) % 4
    moves = ", then ".join(f"turns {turn}" for turn in turns)
    ask = draw.pick((f"Which way is {name} facing now?", f"Which direction does {name} face now?"))
    question = told([f"{name} faces {_COMPASS[start]}", f"{name} {moves}"], ask)
    return among(question, _COMPASS[end], _COMPASS, (start, *turns))


def two_legs(draw: Draw) -> Problem:
    corner, (start, middle, end) = draw.number(0, 3), draw.sample(_PLACES, 3)
    legs = draw.shuffled((corner, (corner + 1) % 4))
    statements = [
        f"the {to} is a mile {_COMPASS[way]} of the {origin}"
        if draw.one_in(2)
        else f"the {origin} is a mile {_COMPASS[(way + 2) % 4]} of the {to}"
        for origin, to, way in ((start, middle, legs[0]), (middle, end, legs[1]))
    ]
    question = told(draw.shuffled(statements), f"In which direction is the {end} from the {start}?")
    return among(question, _CORNERS[corner], _CORNERS, frozenset((start, middle, end)))


def walk(draw: Draw) -> Problem:
    """Two legs cancel, and of the other two the longer decides. Each direction is named once."""
    name, way, unit = draw.pick(NAMES), draw.number(0, 3), draw.pick(("step", "block", "mile"))
    back, across = draw.number(1, 5), draw.number(1, 9)
    lengths = (back + draw.number(1, 4), across, back, across)
    legs = [f"{counted(size, unit)} {_COMPASS[(way + i) % 4]}" for i, size in enumerate(lengths)]
    ask = f"In which direction is {name} from the starting point?"
    question = told([f"{name} walks {listed(draw.shuffled(legs))}"], ask)
    return among(question, _COMPASS[way], _COMPASS, (way, *lengths))


SPATIAL = kinds_of(row, viewpoint, containment, turning, stack, two_legs, walk)


# Written out, because the calendar module's names follow the locale.
_DAYS = words("Monday Tuesday Wednesday Thursday Friday Saturday Sunday")
_MONTHS = words(
    "January February March April May June July August September October November December"
)
_UNITS = (
    ("day", "week", 7),
    ("hour", "day", 24),
    ("minute", "hour", 60),
    ("second", "minute", 60),
    ("month", "year", 12),
    ("year", "decade", 10),
)
_EVENT_ORDER = Scale(
    "is before", "is after", ("Which comes first?", "Which comes second?", "Which comes last?")
)
_ARRIVALS = Scale(
    "arrived earlier than",
    "arrived later than",
    ("Who arrived first?", "Who arrived second?", "Who arrived last?"),
)


def weekday(draw: Draw) -> Problem:
    return _around(draw, _DAYS, "day", "on")


def month(draw: Draw) -> Problem:
    return _around(draw, _MONTHS, "month", "in")


def event_order(draw: Draw) -> Problem:
    if draw.one_in(2):
        return line_of_three(draw, _ARRIVALS, NAMES)
    return line_of_three(draw, _EVENT_ORDER, EVENTS, "the ")


def clock(draw: Draw) -> Problem:
    start, hours, event = draw.number(7, 19), draw.number(1, 4), draw.pick(EVENTS)
    end, length = start + hours, counted(hours, "hour")
    begins, ends = f"starts at {_hour(start)}", f"ends at {_hour(end)}"
    story, ask, answer = draw.pick(
        (
            (f"{begins} and lasts {length}", "When does it end?", end),
            (f"{ends} after lasting {length}", "When did it start?", start),
            (f"{begins} and {ends}", "How many hours does it last?", hours),
        )
    )
    question = told([f"the {event} {story}"], ask)
    if answer == hours:
        return among(question, str(hours), words("1 2 3 4"), (start, end))
    first = answer - draw.number(0, WRONG_CHOICES)
    options = [_hour(first + i) for i in range(WRONG_CHOICES + 1)]
    return among(question, _hour(answer), options, (start, end))


def years(draw: Draw) -> Problem:
    name, born, age = draw.pick(NAMES), draw.number(1930, 1999), draw.number(2, 20)
    then = born + age
    stories = (
        (f"{name} was born in {born}. In which year did {name} turn {age}?", then),
        (f"{name} turned {age} in {then}. In which year was {name} born?", born),
        (f"{name} lived abroad from {born} to {then}. How many years is that?", age),
        (f"Which year came {age} years after {born}?", then),
        (f"Which year came {age} years before {then}?", born),
    )
    return numeric(draw, *draw.pick(stories), (born, then))


def timetable(draw: Draw) -> Problem:
    names = draw.sample(NAMES, 3)
    setting, times = draw.pick(
        (
            ("On one day", [f"at {_hour(hour)}" for hour in range(6, 23)]),
            ("In one calendar year", [f"in {name}" for name in _MONTHS]),
            ("In the last century", [f"in {year}" for year in range(1950, 1990)]),
        )
    )
    moments = [times[i] for i in sorted(draw.sample(range(len(times)), 3))]
    arrivals = draw.shuffled([f"{names[i]} arrived {moments[i]}" for i in range(3)])
    place = draw.number(0, 2)
    question = told(
        [", ".join([setting, *arrivals[:2]]) + f" and {arrivals[2]}"], _ARRIVALS.questions[place]
    )
    return among(question, names[place], names, tuple(moments))


def units(draw: Draw) -> Problem:
    (small, large, size), count = draw.pick(_UNITS), draw.number(2, 12)
    given, asked, answer, step = draw.pick(
        (
            (counted(count, large), small, count * size, size),
            (counted(count * size, small), large, count, 1),
        )
    )
    wordings = (
        f"How many {asked}s are there in {given}?",
        f"How many {asked}s make {given}?",
        f"Something lasts {given}. How many {asked}s is that?",
        f"Express {given} in {asked}s.",
    )
    return numeric(draw, draw.pick(wordings), answer, (small, count), step)


def _around(draw: Draw, names: Sequence[str], unit: str, at: str) -> Problem:
    """A few steps forward or back through the names of the days or the months."""
    first, steps = draw.number(0, len(names) - 1), draw.pick((1, 1, 2, 3))
    pair = (names[first], names[(first + steps) % len(names)])
    forward, span = draw.one_in(2), counted(steps, unit)
    given, answer = pair if forward else pair[::-1]
    one, other = draw.sample(EVENTS, 2)
    side, shift = ("after", "later") if forward else ("before", "earlier")
    now = f"will it be in {span}" if forward else f"was it {span} ago"
    wordings = (
        f"Which {unit} comes {span} {side} {given}?",
        f"It is {given}. What {unit} {now}?",
        f"The {one} is {at} {given}. The {other} is {span} {shift}. When is the {other}?",
        f"The {one} was planned for {given}, but was held {span} {shift}. When was it held?",
    )
    wrong = draw.sample((name for name in names if name not in pair), WRONG_CHOICES)
    return Problem(draw.pick(wordings), answer, wrong, (pair,))


def _hour(hour: int) -> str:
    hour %= 24
    return {0: "midnight", 12: "noon"}.get(hour, f"{hour % 12} {'am' if hour < 12 else 'pm'}")


TEMPORAL = kinds_of(weekday, event_order, clock, month, years, timetable, units)
