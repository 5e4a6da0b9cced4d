from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import kendalltau

from hard_bench.labels.judges import training_sample
from hard_bench.labels.probes import Probes
from hard_bench.labels.strictness import DRAWS, Panel, Setting, choose_setting, harder_settings
from hard_bench.selection.per_label import hardest_per_label

ROWS = 3000
LABELS = np.arange(ROWS) % 2
GROUPS = np.random.default_rng(0).permutation(ROWS).astype(np.uint64)


def model(*depths, support=None):
    """What the search needs of a `SampledJudge`."""
    return SimpleNamespace(
        judge=SimpleNamespace(checkpoint="a network"),
        sample=np.arange(ROWS),
        depths=lambda rows: [each[rows] for each in depths],
        support=lambda rows: support[rows],
    )


def features(signal, seed):
    """The first column tells the labels apart, by `signal` standard deviations each way."""
    values = np.random.default_rng(seed).normal(size=(ROWS, 4))
    values[:, 0] += signal * (2 * LABELS - 1)
    return values / 2


def unjudged(judges, labels=LABELS, laxest=0):
    return Panel(judges, labels, np.full(len(labels), np.nan), laxest)


@pytest.mark.parametrize("seed", range(10))
def test_judging_only_as_needed_gives_the_rows_of_judging_all(seed):
    rng = np.random.default_rng(seed)
    labels, supports = rng.choice(4, 900, p=[0.6, 0.3, 0.09, 0.01]), rng.random((2, 900))
    panel = unjudged([model(support=each) for each in supports], labels, laxest=0.1)
    # One panel serves several rankings, so the judged rows are scattered through the later ones.
    for _ in range(3):
        difficulty, usable = rng.random(900), rng.random(900) < 0.9
        least, k = rng.choice([0.1, 0.3, 0.5]), int(rng.integers(1, 15))
        approved = np.flatnonzero((supports.min(axis=0) >= least) & usable)
        expected = hardest_per_label(difficulty, labels, k, approved)
        assert panel.approve(difficulty, least, k, usable).tolist() == expected.tolist()
    assert np.isnan(panel.support).any()


@pytest.mark.parametrize("seed", range(3))
def test_breadth_offers_a_shortcut_that_says_nothing_of_the_task(seed):
    rng = np.random.default_rng(seed)
    # The first column tells the labels apart, and varies most. The second means nothing.
    values = rng.normal(size=(ROWS, 4)) * [4, 2, 0.5, 0.5]
    values[:, 0] += 6 * (2 * LABELS - 1)
    difficulty, panel = rng.random(ROWS), unjudged([model(values, support=np.ones(ROWS))])
    rows = panel.approve(panel.ranking(difficulty, Setting(0.5, breadth=3), 50), 0.5, 50)
    assert len(rows) == 100 and set(rows) < set(hardest_per_label(difficulty, LABELS, 150))
    first, second = (values[rows[LABELS[rows] == label]].mean(axis=0) for label in (0, 1))
    # A normal distribution's top third lies 1.09 deviations above its mean.
    assert abs(second - first) == pytest.approx([12, 2 * 2 * 1.09, 0, 0], abs=1.6)


def test_breadth_never_takes_an_easy_row_while_there_are_hard_ones():
    difficulty = np.random.default_rng(0).random(ROWS)
    panel = unjudged([model(features(1, 0), support=1.0 * (difficulty < 0.8))])
    rows = panel.approve(panel.ranking(difficulty, Setting(0.5, breadth=3), 300), 0.5, 300)
    assert len(rows) == 600 and set(rows) < set(hardest_per_label(difficulty, LABELS, ROWS // 4))


@pytest.mark.parametrize("approved", [0, 1, 2, 40])
def test_breadth_keeps_all_of_a_few_approved_rows(approved):
    panel = unjudged([model(features(1, 0), support=1.0 * (np.arange(ROWS) < approved))])
    ranking = panel.ranking(np.random.default_rng(0).random(ROWS), Setting(0.5, breadth=3), 50)
    assert sorted(panel.approve(ranking, 0.5, 50)) == list(range(approved))


def test_a_draw_takes_harder_rows_more_often_by_the_odds_of_a_softmax():
    odds = np.tile([-1.0, 1.0], 100_000)
    ranked = unjudged([]).ranking(expit(odds), Setting(0.5, temperature=2), 1).reshape(-1, 2)
    assert (ranked[:, 1] > ranked[:, 0]).mean() == pytest.approx(expit(2 / 2), abs=0.005)


@pytest.fixture(scope="module")
def depths():
    return [features(signal, seed) for seed, signal in enumerate((0.3, 0.6, 1, 2, 0))]


def ridge_accuracy(values, rows, tested):
    mean, sign = values[rows].mean(axis=0), 2 * LABELS[rows] - 1
    centred = values[rows] - mean
    weights = np.linalg.solve(centred.T @ centred + len(rows) / 4 * np.eye(4), centred.T @ sign)
    return np.mean(((values[tested] - mean) @ weights > 0) == LABELS[tested])


@pytest.mark.parametrize("misled", [0, 1, 3])
def test_the_outcome_is_that_of_ridge_regressions_on_held_out_rows(depths, misled):
    probes = Probes([model(depths[0]), model(*depths[1:])], LABELS, GROUPS, 200)
    free = np.setdiff1d(np.arange(ROWS), probes.held_out)
    rows = hardest_per_label(depths[misled][:, 0] * (1 - 2 * LABELS), LABELS, 20, free)
    found, control = (
        np.array([ridge_accuracy(each, trained, probes.held_out) for each in depths[:4]])
        for trained in (rows, free)
    )
    outcome = probes.outcome(rows)
    assert probes.skilled.tolist() == [True] * 4 + [False]
    assert outcome.gap == pytest.approx(100 * np.mean(control - found), abs=1)
    assert outcome.tau == pytest.approx(kendalltau(control, found).statistic, abs=0.01)
    # The predictor's probe is meant to be misled, but a judge's must stay above chance.
    assert outcome.ranks_rightly == (misled == 0)


def test_a_probe_without_skill_may_not_fall_clearly_below_chance(depths):
    # Too weak to be learned from a few random rows, but rows can be found that reverse it.
    weak = np.hstack([features(0.3, 7), np.random.default_rng(7).normal(size=(ROWS, 300)) / 2])
    probes = Probes([model(depths[4]), model(weak, depths[3])], LABELS, GROUPS, 10)
    assert probes.skilled.tolist() == [False, False, True]
    for sign, is_right in ((1, False), (-1, True)):
        rows = hardest_per_label(sign * weak[:, 0] * (1 - 2 * LABELS), LABELS, 400)
        assert probes.outcome(rows).ranks_rightly == is_right


@pytest.mark.parametrize(("shortcut", "is_right"), [(0.5, True), (6, False)])
def test_rows_that_press_the_probes_to_chance_do_not_rank_rightly(depths, shortcut, is_right):
    values, rows = features(1, 7), training_sample(LABELS, GROUPS)[:40]
    values[rows, 1] += shortcut * (2 * LABELS[rows] - 1)
    probes = Probes([model(depths[4]), model(values)], LABELS, GROUPS, 400)
    assert 0.5 < ridge_accuracy(values, rows, probes.held_out) < (0.85 if is_right else 0.6)
    assert probes.outcome(rows).ranks_rightly == is_right


def test_a_rare_label_widens_what_counts_as_noise():
    labels, rng = (np.arange(ROWS) % 30 == 0).astype(int), np.random.default_rng(0)
    skilled = rng.normal(size=(ROWS, 4)) / 2 + labels[:, None]
    judge = model(*rng.normal(size=(2, ROWS, 4)) / 2, skilled)
    probes = Probes([model(rng.normal(size=(ROWS, 4))), judge], labels, GROUPS, 30)
    draws = (hardest_per_label(rng.random(ROWS), labels, 30) for _ in range(20))
    assert probes.skilled.tolist() == [False, False, False, True]
    assert sum(probes.outcome(rows).ranks_rightly for rows in draws) >= 19


def test_copies_neither_leak_nor_spoil_the_random_rows(depths):
    original = np.arange(ROWS) % 600
    groups, copied = GROUPS[original], [each[original] for each in depths]
    probes = Probes([model(copied[0]), model(*copied[1:])], LABELS, groups, 20)
    assert len(probes.held_out) == len(set(groups[probes.held_out])) == 120
    is_copy = np.isin(groups, groups[probes.held_out])
    assert not is_copy[training_sample(LABELS, groups)].any()
    rows = np.flatnonzero(~is_copy)[:32]
    assert probes.outcome(rows) == probes.outcome(np.union1d(rows, np.flatnonzero(is_copy)))
    assert abs(probes.outcome(rows).gap) < 4


def test_a_stray_label_does_not_lower_chance(depths):
    labels = np.where(np.arange(ROWS) == 0, 2, LABELS)
    probes = Probes([model(depths[0]), model(*depths[1:])], labels, GROUPS, 200)
    assert probes.skilled.tolist() == [True] * 4 + [False]


@pytest.mark.parametrize(
    ("outcomes", "chosen"),
    [
        # A negative gap stands for a setting that does not rank rightly.
        ([2, 6, 7], 2),
        ([2, -30, 14], 2),
        ([2, 6, 5, -20], 1),
        ([-20, -20, -20, -20, -15, 6], 5),
        ([-20] * 8, 7),
    ],
)
def test_ranking_comes_first_and_then_the_gap(outcomes, chosen):
    def trial_of(setting):
        gap = left.pop(setting)
        return SimpleNamespace(gap=abs(gap), ranks_rightly=gap > 0)

    settings = [*harder_settings(0.5), *DRAWS]
    left = dict(zip(settings, outcomes, strict=False))
    setting, trial = choose_setting(trial_of, 0.5)
    assert (setting, trial.gap) == (settings[chosen], abs(outcomes[chosen]))
    assert not left


@pytest.mark.parametrize(("rows", "signal"), [(100, 2), (ROWS, 0)])
def test_with_few_rows_or_no_skilled_probe_nothing_is_claimed(rows, signal):
    judge = model(features(signal, 1))
    assert not Probes([judge, judge], LABELS[:rows], GROUPS[:rows], 20).can_tell
