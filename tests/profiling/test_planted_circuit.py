"""The whole command, on a model whose circuits are known."""

import json

import numpy as np
import pytest
from planted import CIRCUITS

from hard_bench.profiling.diagnostics.assembly import choose_sets
from hard_bench.profiling.language_model import load_model
from hard_bench.profiling.masks import Rankings
from hard_bench.profiling.weights import Weights


@pytest.fixture
def found(planted, tmp_path):
    """The masks, and a function that names the weights of one."""
    lm = load_model(str(planted.model), "", None, 8)
    weights = Weights.of(lm.model)
    every = [
        (name, *place)
        for name, tensor in zip(weights.names, weights.tensors, strict=True)
        for place in np.ndindex(tensor.shape)
    ]
    sets = choose_sets([planted.diagnostics], (), 0)
    masks = Rankings(lm, weights, tmp_path, 6, 6).masks(sets, False, 3, 0)
    return masks, lambda mask: {every[at] for at in mask.positions()}


def test_masks_are_the_planted_weights_and_controls_hold_none(planted, found):
    masks, named = found
    assert {name: named(mask) for name, mask in masks.most.items()} == planted.weights
    controls = [named(mask) for mask in [*masks.least.values(), *masks.random]]
    assert [len(each) for each in controls] == [6] * 5
    assert not set().union(*controls) & set().union(*planted.weights.values())
    assert len({frozenset(each) for each in controls[2:]}) == 3


def test_only_its_own_circuit_has_an_impact_on_a_task(profile):
    figures = json.loads(profile("--tasks", "hardbench_sst2_hardtest,colours", "--json").out)
    needs = {
        "hardbench_sst2_hardtest": "feeling",
        "hardbench_sst2_randomtest": "feeling",
        "colours": "colour",
    }
    assert [task["name"] for task in figures["tasks"]] == list(needs)
    for task in figures["tasks"]:
        assert (task["score"], task["chance"], task["rows"]) == (1, 0.5, 32)
        for name, cell in task["abilities"].items():
            needed = name == needs[task["name"]]
            assert cell["impact"]["value"] == needed
            assert (cell["impact"]["low"] > 0) == needed
            assert cell["exceeds_controls"] == cell["exceeds_other_masks"] == needed
            assert cell["least_important"]["impact"]["value"] == 0
        assert [each["impact"]["value"] for each in task["random_weights"]] == [0, 0, 0]
    assert figures["overlap"]["shares"] == [[1, 0], [0, 1]]
    assert {name: each["specific"] for name, each in figures["held_out"].items()} == dict.fromkeys(
        CIRCUITS, True
    )
    (pair,) = figures["hard_beside_random"]
    assert (pair["hard"], pair["random"]) == (0, 1)
    assert not any(gap["exceeds_noise"] for gap in pair["differences"].values())
