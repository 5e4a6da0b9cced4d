"""Which rows a round takes, and which its random controls take. Nothing here trains."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hard_bench.records.rounds import Choice, Round
from hard_bench.records.splits import RoundSettings
from hard_bench.selection import Mask
from hard_bench.selection.per_label import Ints, hardest_per_label, random_scores, rank_within_label
from hard_bench.sources import Source
from hard_bench.splits.rounds import source_rows


def eligible(source: Source, rejected: Sequence[int]) -> Mask:
    """The rows that a round may take.

    Of a row's copies only the first, or one hard example could fill round after round.
    """
    mask = np.zeros(len(source.train), dtype=bool)
    mask[np.unique(source.train_digests, return_index=True)[1]] = True
    mask[list(rejected)] = False
    return mask


def remaining(allowed: Mask, earlier: Sequence[Choice]) -> Ints:
    """The allowed rows that no earlier round has taken."""
    return np.setdiff1d(np.flatnonzero(allowed), source_rows(*earlier))


def is_inverted(each: Round, classes: int) -> bool:
    """Whether a round's model scores below chance on the remaining rows.

    A model below chance has learned the opposite rule, and fails on the easy rows.
    """
    return each.remaining_accuracy is not None and each.remaining_accuracy < 1 / classes


def pick(
    source: Source,
    settings: RoundSettings,
    earlier: Sequence[Round],
    label_probabilities: Sequence[NDArray],
    rejected: Sequence[int],
) -> Choice:
    """Chooses the next round: the remaining rows that the earlier rounds' models find hardest.

    `label_probabilities` has, for each earlier round, what its model gives each row's label.
    """
    classes, labels = len(source.task.labels), source.labels
    pool = remaining(eligible(source, rejected), earlier)
    sound = [number for number, each in enumerate(earlier) if not is_inverted(each, classes)]
    pickers = sound or list(range(len(earlier)))
    if pickers:
        scores = -np.array([label_probabilities[n] for n in pickers], np.float64).mean(axis=0)
    else:
        scores = random_scores(len(labels), settings.seed)
    return Choice(
        rows=hardest_per_label(scores, labels, settings.k, pool).tolist(),
        picked_by=tuple(pickers),
        available=np.bincount(labels[pool], minlength=classes).tolist(),
        rejected=tuple(rejected),
    )


def random_like(wanted: Ints, labels: Ints, among: Ints, seed: int) -> Ints:
    """Random rows with the labels in `wanted`. With one seed, a larger draw holds a smaller."""
    order = hardest_per_label(random_scores(len(labels), seed), labels, len(labels), among)
    quotas = np.bincount(wanted, minlength=labels.max() + 1)
    return order[rank_within_label(labels[order]) < quotas[labels[order]]]


def derived_seed(settings: RoundSettings, purpose: str, *numbers: int) -> int:
    """A seed of its own for each model or draw.

    No two models share their first weights or their batches, which would tie their errors.
    """
    entropy = [settings.seed, *purpose.encode(), *numbers]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])
