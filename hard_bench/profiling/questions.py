"""One harness task, asked in the same words under every mask, with a score for each row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM

from hard_bench.errors import HardBenchError, first_line
from hard_bench.harness.logs import STAMP_KEY
from hard_bench.profiling.quiet import in_our_flags, one_bar, quiet_harness
from hard_bench.profiling.recipe import plain, recipe
from hard_bench.profiling.row_metric import RowMetric
from hard_bench.records.origin import short_hash
from hard_bench.records.profiles import ProfiledSplit
from hard_bench.seeding import seeded_globally
from hard_bench.training.memory import is_out_of_memory


@dataclass(frozen=True)
class Asking:
    """How a task's questions are put to the model and scored."""

    shots: int | None = None
    limit: int | None = None
    metric: str | None = None
    # For tasks without choices, where the harness cannot know it.
    chance: float = 0.0
    seed: int = 0


class Questions:
    """One task's prompts, which a model can answer again under each mask."""

    def __init__(self, name: str, task: Any, asking: Asking) -> None:
        self.name, self._task, self._asking = name, task, asking
        if task.get_config("unsafe_code") or getattr(task, "MULTIMODAL", False):
            raise HardBenchError(
                f"{name} runs the code that the model writes, or shows it images or sound. "
                "`profile` does neither: leave it out of --tasks."
            )
        self.metric = RowMetric.of(name, task, asking.metric)
        default = task.get_config("num_fewshot")
        # As in the harness, a task that says 0 cannot be given demonstrations.
        self.shots = (default or 0) if asking.shots is None or default == 0 else asking.shots
        task.set_config(key="num_fewshot", value=self.shots)
        self._warned: set[str] = set()
        with self._with_faults_explained():
            with quiet_harness(self._warned), seeded_globally(asking.seed):
                task.set_fewshot_seed(seed=asking.seed)
                task.build_all_requests(limit=asking.limit)
            rows, self._asked = self._by_row(), self._prompts()
            scoring = [recipe(task), self.metric.key, self.metric.filter, version("lm-eval")]
            docs = [plain(row[0].doc) for row in rows]
            self.fingerprint = short_hash([name, self._asked, docs, scoring, asking.seed])
            self.chance, self.constant = self.metric.baselines(task, rows, asking.chance)

    def key(self, lm: HFLM) -> object:
        """All that decides the scores, but for the model's fingerprint and the mask."""
        if self._task.OUTPUT_TYPE != "generate_until":
            return self.fingerprint
        return [self.fingerprint, plain(lm.model.generation_config.to_dict()), lm.think_end_token]

    @property
    def selection(self) -> ProfiledSplit | None:
        if (stamp := (self._task.get_config("metadata") or {}).get(STAMP_KEY)) is None:
            return None
        shared = ("task", "selection_role", "test_fingerprint", "scores_fingerprint", "k")
        prompt = [str(self._task.get_config(key)) for key in ("doc_to_text", "doc_to_choice")]
        pair = [[stamp[key] for key in shared], prompt, self.shots, len(self.chance)]
        return ProfiledSplit(
            task=stamp["task"],
            name=stamp["selection"],
            k=stamp["k"],
            scores_fingerprint=stamp["scores_fingerprint"],
            role=stamp["selection_role"],
            pair=short_hash(pair),
        )

    def scores(self, lm: HFLM, description: str, warn: bool = False) -> list[float]:
        seed, tasks = self._asking.seed, {"tasks": {self.name: self._task}}
        self._task.set_fewshot_seed(seed=seed)
        with (
            self._with_faults_explained(),
            one_bar(lm, description, len(self._task.instances), self._warned if warn else None),
            seeded_globally(seed),
            torch.random.fork_rng(),
        ):
            torch.manual_seed(seed)
            results = evaluate(lm, tasks, limit=self._asking.limit, bootstrap_iters=0)
        if self._prompts() != self._asked:
            raise HardBenchError(
                f"{self.name}'s prompts change from run to run, so a mask's effect cannot be told "
                "from theirs. Seed the task's own code, or leave it out of --tasks."
            )
        samples = results["samples"][self.name]
        return [self.metric.score(row) for row in samples if row["filter"] == self.metric.filter]

    def _by_row(self) -> list[Sequence[Any]]:
        requests = defaultdict(list)
        for request in self._task.instances:
            requests[request.doc_id].append(request)
        return list(requests.values())

    def _prompts(self) -> str:
        return short_hash([plain(each.args) for each in self._task.instances])

    @contextmanager
    def _with_faults_explained(self) -> Iterator[None]:
        try:
            yield
        except HardBenchError as error:
            raise HardBenchError(in_our_flags(str(error))) from error
        except Exception as error:  # A task's own code runs here.
            if is_out_of_memory(error):
                raise HardBenchError(
                    f"{self.name} ran out of memory. Give a smaller --batch-size, or fewer --shots."
                ) from error
            raise HardBenchError(
                f"The harness cannot run {self.name} ({first_line(error)}). Check its file, that "
                f"it has rows enough for --shots {self.shots}, and that the model's context is "
                "long enough for it."
            ) from error
