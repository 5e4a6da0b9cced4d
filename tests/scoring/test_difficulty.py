import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.special import softmax

from hard_bench.catalog import LOGIT_SCORES
from hard_bench.scoring.difficulty import FROM_LOGITS, Dynamics, el2n, margin


def test_el2n_and_the_margin_have_their_known_values():
    logits = torch.tensor([[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]]).log()
    labels = torch.tensor([0, 2])
    assert el2n(logits, labels).tolist() == pytest.approx([0.38**0.5, 0.98**0.5])
    assert margin(logits, labels).tolist() == pytest.approx([math.log(0.6), math.log(2.5)])


def test_el2n_still_ranks_examples_whose_probability_rounds_to_one():
    logits = torch.tensor([[50.0, 0], [60.0, 0]])
    expected = [2**0.5 * math.exp(-50), 2**0.5 * math.exp(-60)]
    np.testing.assert_allclose(el2n(logits, torch.tensor([0, 0])), expected, rtol=1e-9)


@pytest.mark.parametrize("name", sorted({*FROM_LOGITS, *LOGIT_SCORES}))
def test_a_lower_logit_for_the_label_is_harder(name):
    assert name in LOGIT_SCORES
    rng = torch.Generator().manual_seed(0)
    logits, labels = torch.randn(50, 7, generator=rng), torch.randint(7, (50,), generator=rng)
    lowered = logits - torch.eye(7)[labels]
    assert (FROM_LOGITS[name](lowered, labels) > FROM_LOGITS[name](logits, labels)).all()


@pytest.mark.parametrize("seed", range(5))
def test_scores_over_epochs_are_those_of_the_whole_history(seed):
    rng = np.random.default_rng(seed)
    epochs, rows, classes = rng.integers(3, 8), 60, rng.integers(2, 5)
    history = rng.normal(size=(epochs, rows, classes)).astype(np.float32)
    labels = rng.integers(classes, size=rows)
    dynamics = Dynamics(rows, torch.device("cpu"))
    for logits in history:
        for batch in np.array_split(rng.permutation(rows), 7):
            dynamics.see(*map(torch.from_numpy, (batch, logits[batch], labels[batch])))
            if rng.random() < 0.3:
                dynamics.settle(torch.clone)
        dynamics.settle(torch.clone)

    expected = []
    for row, label in enumerate(labels):
        logits = history[:, row].astype(float)
        margins = logits[:, label] - np.delete(logits, label, axis=1).max(axis=1)
        right, probability = logits.argmax(axis=1) == label, softmax(logits, axis=1)[:, label]
        forgotten = sum(was and not now for was, now in pairwise(right)) if right.any() else epochs
        expected.append([-margins.mean(), forgotten, -probability.mean(), probability.std()])
    found = dynamics.scores()
    assert list(found) == ["aum", "forgetting", "confidence", "variability"]
    np.testing.assert_allclose(np.column_stack(list(found.values())), expected, atol=1e-6)
