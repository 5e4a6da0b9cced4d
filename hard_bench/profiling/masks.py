"""From diagnostic sets to masks: each ability's, its control, and the random ones.

Nothing here makes a second array of all the weights. Rankings and scores are cached, each under a
name made of all that decides it.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from torch import Tensor

from hard_bench.errors import HardBenchError
from hard_bench.profiling.diagnostics.sets import DiagnosticSet, Item
from hard_bench.profiling.language_model import Encoded, choice_loss, items_fingerprint
from hard_bench.profiling.weights import Positions, Weights, importance
from hard_bench.progress import progress, say
from hard_bench.records.files import replacing
from hard_bench.records.origin import short_hash
from hard_bench.records.profiles import Rows
from hard_bench.records.versioned import Record

# Raise it when importance or scoring changes. It is part of every name, so older entries lie idle.
_VERSION = 1
# How far down a ranking a mask may reach: the spared weights are fewer than two masks.
_SPARING = 3


class _Scores(Record):
    rows: Rows


@dataclass(frozen=True)
class WeightMask:
    """A set of weights to zero."""

    title: str
    # All that decides the positions, the model aside.
    key: object
    # A large model's masks would fill the memory, so each is read when it is needed.
    positions: Callable[[], Positions]


NO_MASK = WeightMask("no mask", None, lambda: np.empty(0, np.int64))


@dataclass(frozen=True)
class Masks:
    """Each ability's most and least important weights, and the random controls."""

    most: dict[str, WeightMask]
    least: dict[str, WeightMask]
    random: list[WeightMask]


@dataclass(frozen=True)
class Rankings:
    """Ranks a model's weights for each ability, makes masks of them, and scores under those."""

    lm: HFLM
    weights: Weights
    # The folder of this model's rankings and scores. A damaged entry counts as a missing one.
    cache: Path
    zeroed: int
    # A new ranking serves masks up to this size, spared or not, with no new gradients.
    kept: int

    def masks(self, sets: Sequence[DiagnosticSet], spare: bool, random: int, seed: int) -> Masks:
        """The masks for these diagnostic sets.

        With `spare`, weights that most abilities rank first give way to the next in rank.
        """
        depths = {"most": self.zeroed * (_SPARING if spare else 1), "least": self.zeroed}
        keys = {}
        for number, each in enumerate(sets, start=1):
            key = short_hash([self.weights.names, items_fingerprint(each.items)])
            keys[each.ability] = key
            if any(self._cached(key, end, depth) is None for end, depth in depths.items()):
                say(f"Ranking the weights for {each.ability} ({number} of {len(sets)})")
                self._rank(key, each.items)
        most = {name: self._end(name, key, "most") for name, key in keys.items()}
        if spare:
            shared = shared_by_most([mask.positions for mask in most.values()], len(self.weights))
            say(f"Sparing the {len(shared):,} weights that most abilities rank first")
            most = {
                name: WeightMask(
                    name,
                    [mask.key, sorted(keys.values())],
                    partial(self._without, shared, keys[name]),
                )
                for name, mask in most.items()
            }
        return Masks(
            most,
            {name: self._end(f"{name}, least", key, "least") for name, key in keys.items()},
            [self._random(seed, number) for number in range(random)],
        )

    def scores_under(self, mask: WeightMask, key: object, run: Callable[[], list[float]]) -> Rows:
        """What `run` scores with a mask's weights zeroed. It is kept as soon as it ends."""
        path = self._path([key, mask.key], ".json")
        with suppress(HardBenchError):
            return _Scores.read(path).rows
        with self.weights.zeroed(mask.positions()):
            rows = tuple(run())
        _Scores(rows=rows).write(path)
        return rows

    def _path(self, key: object, suffix: str) -> Path:
        return self.cache / f"{short_hash([_VERSION, key])}{suffix}"

    def _rank(self, key: str, items: Sequence[Item]) -> None:
        def loss(item: Item) -> Tensor:
            return choice_loss(self.lm.model, Encoded.of(self.lm, item))

        shown = progress("Gradients", items, unit="item")
        found = importance(self.lm.model, self.weights, shown, loss)
        size = max(self.zeroed, self.kept)
        ends = {
            "most": Extreme.of(found, _SPARING * size, most=True),
            "least": Extreme.of(found, size, most=False),
        }
        found.clear()
        rankings = {end: ends.pop(end).ranking() for end in list(ends)}
        with replacing(self._path(key, ".safetensors")) as draft:
            save_file(rankings, draft, {"format_version": str(_VERSION)})

    def _end(self, title: str, key: str, end: str) -> WeightMask:
        return WeightMask(
            title, [key, end, self.zeroed], partial(self._stored, key, end, self.zeroed)
        )

    def _without(self, shared: Positions, key: str) -> Positions:
        ranking = self._stored(key, "most", self.zeroed + len(shared))
        return ranking[~np.isin(ranking, shared, kind="sort")][: self.zeroed]

    def _random(self, seed: int, number: int) -> WeightMask:
        def positions() -> Positions:
            rng = np.random.default_rng([seed, number])
            return random_positions(len(self.weights), self.zeroed, rng)

        return WeightMask(
            f"random {number + 1}", [self.weights.names, seed, number, self.zeroed], positions
        )

    def _cached(self, key: str, end: str, count: int) -> Positions | None:
        """The first `count` of a ranking, if that many were kept. `end` is `most` or `least`."""
        try:
            with safe_open(self._path(key, ".safetensors"), "np") as file:
                ranking = file.get_slice(end)
                return ranking[:count] if ranking.get_shape()[0] >= count else None
        except (OSError, SafetensorError):
            return None

    def _stored(self, key: str, end: str, count: int) -> Positions:
        if (positions := self._cached(key, end, count)) is None:
            raise HardBenchError(f"A mask has left {self.cache}. Run the command again.")
        return positions


_ALL_BITS = range(2**31)


@dataclass(frozen=True)
class Extreme:
    """The most, or least, important positions. Sorting them can wait until the rest is freed."""

    positions: Positions
    # Lowest at the extreme.
    keys: NDArray[np.int32]

    @classmethod
    def of(cls, importance: Sequence[Tensor], count: int, most: bool) -> Self:
        """Finds the `count` most, or least, important positions.

        `importance` is float32 and not negative, so its bits order as integers.
        """
        bits = [each.reshape(-1).view(torch.int32) for each in importance]
        within, beyond = (torch.ge, torch.gt) if most else (torch.le, torch.lt)
        edges = _ALL_BITS[::-1] if most else _ALL_BITS

        def counted(test: Callable[[Tensor, int], Tensor], edge: int) -> int:
            return sum(int(test(part, edge).count_nonzero()) for part in bits)

        edge = edges[bisect_left(edges, count, key=lambda edge: counted(within, edge))]
        positions, keys = np.empty(count, np.int64), np.empty(count, np.int32)
        ties_left, start, filled = count - counted(beyond, edge), 0, 0
        for part in bits:
            ties = part.eq(edge).nonzero()[:ties_left, 0]
            chosen = torch.cat([beyond(part, edge).nonzero()[:, 0], ties])
            places = slice(filled, filled := filled + len(chosen))
            positions[places] = chosen.cpu().numpy() + start
            keys[places] = part[chosen].cpu().numpy() * (-1 if most else 1)
            ties_left, start = ties_left - len(ties), start + len(part)
        return cls(positions, keys)

    def ranking(self) -> Positions:
        """The positions in order, the most extreme first.

        Ties go to the lower position, so a smaller mask is the start of a larger one.
        """
        return self.positions[self.keys.argsort(kind="stable")]


def random_positions(total: int, count: int, rng: np.random.Generator) -> Positions:
    """`count` distinct positions below `total`.

    `rng.choice` would shuffle an array of every position.
    """
    chosen = np.empty(0, np.int64)
    while len(chosen) < count:
        chosen = np.union1d(chosen, rng.integers(total, size=count - len(chosen)))
    return chosen


def shared_by_most(masks: Sequence[Callable[[], Positions]], total: int) -> Positions:
    """What is in more than half of the masks. That is less than twice the size of one."""
    counts = np.zeros(total, np.min_scalar_type(len(masks)))
    for load in masks:
        counts[load()] += 1
    return np.flatnonzero(counts > len(masks) // 2)


def overlaps(masks: Sequence[Callable[[], Positions]], total: int) -> tuple[tuple[float, ...], ...]:
    """The share that each two masks of one size have in common. Two are loaded at a time."""
    shares = np.eye(len(masks))
    for first, load in enumerate(masks):
        marked = np.zeros(total, dtype=bool)
        marked[load()] = True
        for second in range(first):
            shares[first, second] = shares[second, first] = marked[masks[second]()].mean()
    return tuple(map(tuple, shares.tolist()))
