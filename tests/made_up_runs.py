"""Run records on a workspace's real splits, with predictions that no model had to make."""

from dataclasses import replace
from zlib import crc32

import numpy as np

from hard_bench.experiments.trials import make_trial
from hard_bench.records.runs import ORIGINAL, Cost, Predictions, Run, Variant
from hard_bench.records.tables import labels_of
from hard_bench.selection import Evidence, Selection

SKILL = {"random": 0.9, "randomtest": 0.9}


def made_up_run(
    source,
    scores,
    split,
    shots,
    seed,
    model="m",
    dropped=None,
    method="train",
    skill=SKILL,
    **settings,
):
    """By default, random splits are right on about 90% of the rows, and any other on about 30%."""
    evidence = Evidence(rejected=dropped)
    trial = make_trial(source, scores, Selection.parse(split), shots, seed, evidence)
    spec = trial.spec(method, model, {"epochs": 2, **settings})
    rng, classes = np.random.default_rng(crc32(spec.name.encode())), len(source.task.labels)
    probabilities = {}
    for name, rows in trial.tests.items():
        wrong = rng.random(len(rows)) > skill.get(split, 0.3)
        weights = (
            rng.random((len(rows), classes)) + np.eye(classes)[(labels_of(rows) + wrong) % classes]
        )
        probabilities[name] = weights / weights.sum(axis=1, keepdims=True)
    return trial.as_run(spec, probabilities, Cost(seconds=1 + seed), {})


def store_runs(workspace, source, scores, splits=("random", "loss"), shots=4, seeds=3, **options):
    runs = [
        made_up_run(source, scores, split, shots, seed, **options)
        for split in splits
        for seed in range(seeds)
    ]
    for run in runs:
        run.write(workspace.runs_dir)
    return runs


def as_prompted(run, config, seed, wording=1, num_fewshot=4):
    """As `hard-bench compare` would have stored it. `config` is the split that lm_eval read."""
    settings = {
        "model": {"backend": "hf", "args": {"revision": "v 2"}},
        "prompt": f"digest{wording}",
        "num_fewshot": num_fewshot,
    }
    changes = {"method": "harness", "seed": seed, "settings": settings, "k": config.k}
    changes["model_identity"] = "files:0"
    spec = run.record.spec.model_copy(update={**changes, "split_fingerprint": config.fingerprint})
    details = {"wording": wording, "limit": 50.0, "prompt_characters": 300, "cut_prompts": 2}
    update = {"spec": spec, "details": details, "cost": None}
    return replace(run, record=run.record.model_copy(update=update))


def with_variant(run, name, kind, rows):
    """The variant turns the answer on these rows of the test set to the next label."""
    original = run.predictions["test", ORIGINAL]
    turned = np.roll(original.probabilities[rows], 1, axis=1)
    changed = Predictions(original.rows[rows], original.labels[rows], turned)
    variant = Variant(kind=kind, version=1, changed={"test": len(changed.rows)})
    record = run.record.model_copy(update={"variants": {**run.record.variants, name: variant}})
    return Run(record, {**run.predictions, ("test", name): changed})
