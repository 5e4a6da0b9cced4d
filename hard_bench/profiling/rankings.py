"""From diagnostic sets to masks: each ability's, its control, and the random ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from lm_eval.models.huggingface import HFLM
from torch import Tensor

from hard_bench.errors import HardBenchError
from hard_bench.profiling.cache import Cache
from hard_bench.profiling.diagnostics import DiagnosticSet, Item
from hard_bench.profiling.importance import importance
from hard_bench.profiling.language_model import Encoded, choice_loss, items_fingerprint
from hard_bench.profiling.masks import Extreme, random_positions, shared_by_most
from hard_bench.profiling.weights import Positions, Weights
from hard_bench.progress import progress, say
from hard_bench.records.origin import short_hash

# How far down a ranking a mask may reach: the spared weights are fewer than two masks.
_SPARING = 3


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
    """Ranks a model's weights for each ability, and makes masks of the rankings."""

    lm: HFLM
    weights: Weights
    cache: Cache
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
            keys[each.ability] = key = short_hash([self._among, items_fingerprint(each.items)])
            if any(self.cache.mask(key, end, depth) is None for end, depth in depths.items()):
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

    @property
    def _among(self) -> list[str]:
        return list(self.weights.names)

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
        self.cache.store_masks(key, {end: ends.pop(end).ranking() for end in list(ends)})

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
            f"random {number + 1}", [self._among, seed, number, self.zeroed], positions
        )

    def _stored(self, key: str, end: str, count: int) -> Positions:
        if (positions := self.cache.mask(key, end, count)) is None:
            raise HardBenchError(f"A mask has left {self.cache.folder}. Run the command again.")
        return positions
