"""A profile's verdicts, on made-up records in which one condition fails at a time."""

import numpy as np
import pytest

from hard_bench.profiling.summary import profile_figures
from hard_bench.profiling.tables import heat_maps
from hard_bench.records.profiles import (
    Ability,
    HeldOutRows,
    Profile,
    ProfiledSplit,
    ProfileSpec,
    TaskRows,
)
from hard_bench.results.tables import as_json

ROWS = 400


def right(count):
    return (np.arange(ROWS) < count).astype(float).tolist()


def task(most, least=360, random=(360, 360), original=360, selection=None, shots=2):
    """Each argument is a number of right rows. Abilities are named by their place in `most`."""
    half = [0.5] * ROWS
    if selection:
        name, role = selection
        selection = ProfiledSplit(
            task="t", name=name, k=1, scores_fingerprint="", role=role, pair=role
        )
    return TaskRows(
        **{"name": "t", "shots": shots, "metric": "acc", "fingerprint": "", "selection": selection},
        **{"chance": half, "constant": half, "original": right(original)},
        most={str(at): right(count) for at, count in enumerate(most)},
        least={str(at): right(least) for at in range(len(most))},
        random=[right(count) for count in random],
    )


def made_up(*tasks, held_out=None):
    blank = {"title": "", "origin": "", "items": 1, "held_out": 1, "fingerprint": ""}
    abilities = [Ability(name=name, **blank) for name in tasks[0].most]
    spec = ProfileSpec(
        **dict.fromkeys(["model", "model_fingerprint", "precision", "candidates_fingerprint"], ""),
        **dict.fromkeys(["parameters", "candidates", "zeroed", "random_masks", "seed"], 1),
        spares_shared=False,
        abilities=abilities,
    )
    rest = {"date": "2026-01-01T00:00Z", "versions": {}, "overlap": np.eye(len(abilities)).tolist()}
    return profile_figures(Profile(spec=spec, held_out=held_out or {}, tasks=tasks, **rest))


def figures(*tasks, **options):
    return as_json(made_up(*tasks, **options))


@pytest.mark.parametrize(
    ("rows", "verdicts"),
    [
        (task([300, 360]), (True, True)),
        (task([300, 300]), (True, False)),
        (task([300, 360], least=300), (False, False)),
        (task([300, 360], random=(360, 300)), (False, False)),
        (task([300, 360], original=300), (False, False)),
        # Six rows are clear for one ability, but not for one of ten.
        (task([354]), (True, False)),
        (task([354] + [360] * 9), (False, False)),
        (task([100, 360], original=210), (None, None)),
    ],
)
def test_a_mask_must_exceed_every_control(rows, verdicts):
    cell = figures(rows)["tasks"][0]["abilities"]["0"]
    assert (cell["exceeds_controls"], cell["exceeds_other_masks"]) == verdicts


@pytest.mark.parametrize(("role", "verdicts"), [("test", [True, False]), ("train", [True, True])])
def test_hard_minus_random_is_paired_only_on_the_same_questions(role, verdicts):
    hard = task([200, 280], selection=("loss", role))
    random = task([320, 300], selection=("random", role))
    (pair,) = figures(random, hard)["hard_beside_random"]
    assert (pair["hard"], pair["random"]) == (1, 0)
    gaps = pair["differences"].values()
    assert [gap["value"] for gap in gaps] == pytest.approx([120 / 160, 20 / 160])
    assert [gap["exceeds_noise"] for gap in gaps] == verdicts


def test_a_task_under_two_metrics_is_paired_and_shown_under_each():
    tasks = [
        task([most], selection=(name, "train")).model_copy(update={"name": name, "metric": metric})
        for metric, most in (("acc", 280), ("acc_norm", 200))
        for name in ("loss", "random")
    ]
    found = made_up(*tasks)
    pairs = [(pair["hard"], pair["random"]) for pair in found["hard_beside_random"]]
    assert pairs == [(0, 1), (2, 3)]
    _, *impacts = as_json(heat_maps(found)[0])[0].values()
    assert [each["value"] for each in impacts] == pytest.approx([0.5, 0.5, 1, 1])


def test_without_demonstrations_their_selection_is_no_comparison():
    both = [task([300], selection=(name, "train"), shots=0) for name in ("loss", "random")]
    assert figures(*both)["hard_beside_random"] == []


@pytest.mark.parametrize(
    ("drops", "specific"),
    [
        ([[0.3, 0], [0, 0.3]], True),
        ([[0.3, 0], [0.3, 0]], False),  # A strong mask.
        ([[0.3, 0.3], [0, 0]], False),  # A fragile ability.
        ([[0, -0.3], [-0.3, 0]], False),  # No harm at all.
    ],
)
def test_a_mask_is_its_abilitys_own_if_it_leads_its_row_and_its_column(drops, specific):
    held_out = {
        str(at): HeldOutRows(
            chance=[0.25] * 50,
            original=[0.6] * 50,
            masked={str(mask): [0.6 - drop] * 50 for mask, drop in enumerate(row)},
        )
        for at, row in enumerate(drops)
    }
    assert figures(task([300, 360]), held_out=held_out)["held_out"]["0"]["specific"] is specific
