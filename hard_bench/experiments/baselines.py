"""The baselines that train no network: a linear probe, zero-shot, and the majority class."""

from functools import partial

import numpy as np
from accelerate import Accelerator
from numpy.typing import NDArray
from pydantic import JsonValue
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hard_bench.catalog import Task
from hard_bench.experiments.fitted_runs import FittedRuns, Learner, Predict
from hard_bench.experiments.model_runs import TrainSettings
from hard_bench.experiments.trials import Trial
from hard_bench.kinds import require_classes, token_limit
from hard_bench.models import locate, model_label
from hard_bench.models.names import require_model, require_pretrained
from hard_bench.records.runs import MAJORITY, PROBE, ZERO_SHOT
from hard_bench.records.workspace import Workspace


def baseline_runs(
    method: str,
    model: str,
    task: Task,
    settings: TrainSettings,
    workspace: Workspace,
    accelerator: Accelerator,
) -> FittedRuns:
    """The probe, zero-shot or the majority class on one task. The last ignores `model`."""
    require_classes(task, f"--method {method}")
    runs = partial(
        FittedRuns,
        workspace=workspace,
        perturb=settings.perturb,
        accelerator=accelerator,
        uses_seed=False,
    )
    if method == MAJORITY:
        return runs(MAJORITY, MAJORITY, {}, lambda: Learner(_fit_majority, encode=len))
    require_model(model, task)
    require_pretrained(model, task, settings.pretrained, method)
    limit = token_limit(task, settings.max_length)
    described: dict[str, JsonValue] = {"max_length": limit} if limit else {}

    def probe() -> Learner:
        from hard_bench.labels.pretrained_features import Extractor

        extract = Extractor(locate(model, task, pretrained=True), task, limit)
        return Learner(lambda trial: _fit_probe(extract(trial.train), trial), encode=extract)

    def zero_shot() -> Learner:
        from hard_bench.experiments.zero_shot import load_zero_shot

        classify = load_zero_shot(
            locate(model, task), task, settings.max_length, accelerator.device
        )
        # All the work is in the encoding, so it is done once for every split and seed.
        return Learner(lambda trial: lambda probabilities: probabilities, encode=classify)

    return runs(method, model_label(model), described, {PROBE: probe, ZERO_SHOT: zero_shot}[method])


def _fit_majority(trial: Trial) -> Predict:
    """Predicts each label's share of the whole training set, since a split has no majority."""
    counts = np.bincount(trial.scores.labels, minlength=len(trial.source.task.labels))
    return lambda rows: np.tile(counts / counts.sum(), (rows, 1))


def _fit_probe(features: NDArray[np.float32], trial: Trial) -> Predict:
    """Logistic regression on standardised features."""
    labels = trial.scores.labels[trial.train_rows]
    # A filter can leave a split without some labels, or with only one.
    last = LogisticRegression(max_iter=2000) if len(set(labels)) > 1 else DummyClassifier()
    probe = make_pipeline(StandardScaler(), last).fit(features, labels)

    def predict(rows: NDArray[np.float32]) -> NDArray[np.float32]:
        probabilities = np.zeros((len(rows), len(trial.source.task.labels)), dtype=np.float32)
        probabilities[:, probe.classes_] = probe.predict_proba(rows)
        return probabilities

    return predict
