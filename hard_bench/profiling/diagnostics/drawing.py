"""What every generator works with: seeded draws, words and grammar, and the problem it returns."""

import hashlib
import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
WRONG_CHOICES = 3


class Draw:
    """Seeded random draws.

    Built on `random()` alone: Python promises no other method's results across versions.
    """

    def __init__(self, seed: str) -> None:
        digest = hashlib.sha256(seed.encode()).digest()
        self._random = random.Random(int.from_bytes(digest)).random
        self._decks: dict[Hashable, list[Any]] = {}

    def number(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self._random() * (high - low + 1))

    def one_in(self, times: int) -> bool:
        return self._random() * times < 1

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def sample(self, options: Iterable[T], count: int) -> list[T]:
        left = list(options)
        return [left.pop(int(self._random() * len(left))) for _ in range(count)]

    def shuffled(self, options: Sequence[T]) -> list[T]:
        return self.sample(options, len(options))

    def deal(self, deck: Hashable, options: Sequence[T]) -> T:
        """Gives every option once before it gives any a second time."""
        if not self._decks.get(deck):
            self._decks[deck] = self.shuffled(options)
        return self._decks[deck].pop()


class Problem(NamedTuple):
    """One generated question, with its answer and the wrong choices.

    `basis` names the facts or the puzzle behind the wording. Each stays in one part of a set.
    """

    question: str
    answer: str
    wrong: Sequence[str]
    basis: tuple[Hashable, ...]


class QuestionType(NamedTuple):
    """A kind of question. Its share of the set goes by `weight`."""

    name: str
    make: Callable[[Draw], Problem]
    weight: int = 1


def kinds_of(*makers: Callable[[Draw], Problem]) -> list[QuestionType]:
    return [QuestionType(make.__name__.replace("_", " "), make) for make in makers]


def among(question: str, answer: str, options: Sequence[str], basis: Hashable) -> Problem:
    return Problem(question, answer, [one for one in options if one != answer], (basis,))


def numeric(draw: Draw, question: str, answer: int, basis: Hashable, step: int = 0) -> Problem:
    """Evenly spaced positive choices. Where there is room, the answer takes any rank among them."""
    step = step or draw.number(1, max(1, min(5, answer // 4)))
    below = draw.number(0, min(WRONG_CHOICES, (answer - 1) // step))
    options = [str(answer + (rank - below) * step) for rank in range(WRONG_CHOICES + 1)]
    return among(question, str(answer), options, basis)


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


NAMES = words(
    "Anna Ben Carla David Emma Frank Grace Henry Ivan Julia Kate Leo Maria Nina Omar Paul Rosa Sam "
    "Tom Vera Ali Chen Lucy Mark Sara Peter Amy Jack Laura Ravi"
)
COLORS = words("red blue green yellow black white brown pink purple gray")
CITIES = words("Paris Rome London Berlin Tokyo Madrid Cairo Boston Dublin Sydney Oslo Lima")
PETS = words("cat dog rabbit horse parrot turtle hamster goat frog duck")
JOBS = words("baker pilot doctor farmer teacher singer nurse painter lawyer driver dancer writer")
OBJECTS = words("cup book lamp ball key hat pen clock plate phone shoe coin ring spoon bottle")
CONTAINERS = words("box bag basket drawer bucket suitcase chest crate")
ROOMS = words("kitchen bedroom garage attic office hall cellar bathroom")
FOODS = words("rice soup bread cheese pasta fish salad pizza cake fruit")
EVENTS = words("meeting concert party game lesson show race exam interview parade")


def with_article(noun: str) -> str:
    """A noun with "a" or "an".

    Goes by the first letter, which is right for every noun in the lists and tables here.
    """
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def capitalized(text: str) -> str:
    return text[0].upper() + text[1:]


def listed(parts: Sequence[str], last: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {last} {parts[-1]}"


def told(statements: Iterable[str], question: str) -> str:
    return " ".join([*(f"{capitalized(statement)}." for statement in statements), question])


class Scale(NamedTuple):
    """How to say that one thing comes ahead of or behind another, and to ask for each place."""

    ahead: str
    behind: str
    questions: tuple[str, str, str]


def line_of_three(draw: Draw, scale: Scale, things: Sequence[str], article: str = "") -> Problem:
    """Three things in a line of size, space or time, told pair by pair."""
    line = draw.sample(things, 3)
    statements = [
        f"{article}{first} {scale.ahead} {article}{second}"
        if draw.one_in(2)
        else f"{article}{second} {scale.behind} {article}{first}"
        for first, second in pairwise(line)
    ]
    # The middle is asked for as often as each end. Otherwise the word said twice is never right.
    place = draw.number(0, 2)
    question = told(draw.shuffled(statements), scale.questions[place])
    return among(question, line[place], line, tuple(line))
