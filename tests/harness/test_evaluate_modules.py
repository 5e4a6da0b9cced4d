import evaluate
import numpy as np
import pytest
from sklearn import metrics

from hard_bench import HardBenchError
from hard_bench.harness.evaluate_modules import metric_path
from hard_bench.results.estimates import Outcomes, difference

LABELS = [0, 0, 0, 1, 1, 1, 1, 1]
PREDICTED = [0, 1, 0, 1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("accuracy", metrics.accuracy_score(LABELS, PREDICTED)),
        ("f1", metrics.f1_score(LABELS, PREDICTED)),
        ("matthews_correlation", metrics.matthews_corrcoef(LABELS, PREDICTED)),
        ("worst_label_accuracy", metrics.recall_score(LABELS, PREDICTED, pos_label=0)),
    ],
)
def test_a_module_loads_offline_and_agrees_with_scikit_learn(name, expected):
    module = evaluate.load(metric_path(name))
    module.add_batch(references=LABELS[:3], predictions=PREDICTED[:3])
    module.add_batch(references=LABELS[3:], predictions=PREDICTED[3:])
    assert module.compute() == pytest.approx({name: expected})


def test_calibration_error_takes_probabilities():
    module = evaluate.load(metric_path("calibration_error"))
    result = module.compute(references=[1, 0], predictions=[[0.1, 0.9], [0.4, 0.6]])
    assert result == pytest.approx({"calibration_error": 0.35})


@pytest.mark.parametrize(("random_shape", "hard_shape"), [((), ()), ((3,), (2,)), ((), (2,))])
def test_the_gap_takes_one_seed_or_several(random_shape, hard_shape):
    rng = np.random.default_rng(0)
    labels, random, hard = (rng.integers(2, size=(40, *s)) for s in ((), random_shape, hard_shape))
    result = evaluate.load(metric_path("hardness_gap")).compute(
        references=labels, predictions=hard.tolist(), random_predictions=random.tolist()
    )
    sides = [np.atleast_2d(labels == each.T) * 1.0 for each in (random, hard)]
    has_seeds = min(map(len, sides)) > 1
    expected = difference(*(Outcomes(side, varies_with_seed=has_seeds) for side in sides))
    assert result["covers_seeds"] == has_seeds
    assert result["gap"] == pytest.approx(np.mean(labels == random.T) - np.mean(labels == hard.T))
    assert (result["low"], result["high"]) == (expected.low, expected.high)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(HardBenchError, match="accuracy, calibration_error, f1, hardness_gap"):
        metric_path("bleu")
