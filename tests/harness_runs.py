"""The real harness in this process, which saves its logs as the command does."""

from unittest.mock import patch

from lm_eval import simple_evaluate
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager


def run_harness(tasks, folder, model_args, out=None, metadata=None, model="hf", **flags):
    manager = TaskManager(
        include_path=folder, include_defaults=False, metadata=model_args | (metadata or {})
    )
    tracker = EvaluationTracker(output_path=str(out)) if out else None
    # It takes a second to describe the machine.
    with patch("lm_eval.evaluator.add_env_info"):
        results = simple_evaluate(
            model,
            model_args,
            list(tasks),
            task_manager=manager,
            evaluation_tracker=tracker,
            **{"device": "cpu", **flags},
        )
    if tracker:
        samples = results.pop("samples", {})
        tracker.save_results_aggregated(results, samples)
        for task in samples:
            tracker.save_results_samples(task, samples[task])
    return results
