"""One model's scores under its masks. Each run is kept as soon as it ends."""

from dataclasses import dataclass

from lm_eval.models.huggingface import HFLM

from hard_bench.profiling.cache import Cache
from hard_bench.profiling.diagnostics import DiagnosticSet
from hard_bench.profiling.language_model import items_fingerprint, right_probabilities
from hard_bench.profiling.questions import Questions
from hard_bench.profiling.quiet import one_bar
from hard_bench.profiling.rankings import NO_MASK, Masks, WeightMask
from hard_bench.profiling.weights import Weights
from hard_bench.records.profiles import HeldOutRows, Rows, TaskRows


@dataclass(frozen=True)
class Ablation:
    """Runs tasks and held-out items with some of a model's weights zeroed."""

    lm: HFLM
    weights: Weights
    cache: Cache

    def task_rows(self, questions: Questions, masks: Masks) -> TaskRows:
        return TaskRows(
            name=questions.name,
            shots=questions.shots,
            metric=questions.metric.title,
            fingerprint=questions.fingerprint,
            selection=questions.selection,
            chance=questions.chance,
            constant=questions.constant,
            original=self.task_scores(questions, NO_MASK),
            most={name: self.task_scores(questions, mask) for name, mask in masks.most.items()},
            least={name: self.task_scores(questions, mask) for name, mask in masks.least.items()},
            random=tuple(self.task_scores(questions, mask) for mask in masks.random),
        )

    def task_scores(self, questions: Questions, mask: WeightMask) -> Rows:
        def compute() -> list[float]:
            with self.weights.zeroed(mask.positions()):
                return questions.scores(self.lm, mask.title, warn=mask is NO_MASK)

        return self.cache.scores([questions.key(self.lm), mask.key], compute)

    def held_out_rows(self, each: DiagnosticSet, masks: Masks) -> HeldOutRows:
        return HeldOutRows(
            chance=tuple(1 / len(item.choices) for item in each.held_out),
            original=self._item_scores(each, NO_MASK),
            masked={name: self._item_scores(each, mask) for name, mask in masks.most.items()},
        )

    def _item_scores(self, each: DiagnosticSet, mask: WeightMask) -> Rows:
        def compute() -> list[float]:
            requests = sum(len(item.choices) for item in each.held_out)
            with self.weights.zeroed(mask.positions()), one_bar(self.lm, mask.title, requests):
                return right_probabilities(self.lm, each.held_out)

        return self.cache.scores([items_fingerprint(each.held_out), mask.key], compute)
