"""The class behind the text tasks in lm-evaluation-harness: GLUE's, and a user's own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from random import Random
from typing import Any

from lm_eval.api.instance import Instance

from hard_bench.catalog import TaskInfo
from hard_bench.causal_lm.prompts import answer_words, prefix_free, question
from hard_bench.errors import HardBenchError
from hard_bench.harness.answers import OWN_METRICS, is_right
from hard_bench.harness.few_shot import Demonstrating, Pool, Row
from hard_bench.harness.logs import STAMP_KEY, VARIANTS_KEY, Stamp
from hard_bench.harness.task_data import TaskData, read_data, switch, worded
from hard_bench.kinds import kind_of
from hard_bench.perturbations import for_task, perturb
from hard_bench.records.runs import Variant
from hard_bench.same_text import text_key

_WORST_CASES = {"robustness": "robust_acc", "fairness": "fair_acc"}
_WANTED = "a text task's config, such as sst2_loss"


class FewShotTask(Demonstrating):
    """A task over the config in `dataset_name`. `dataset_kwargs` go to `hard_bench.load`."""

    def __init__(self, config: dict[str, Any]) -> None:
        config, wording = worded(config)
        data = read_data(config, lambda task: kind_of(task).can_be_prompted, _WANTED)
        self._splits, self._task = data.splits, data.record.task
        self._stamp = stamp = _stamp(config, data, wording)
        if stamp.selection_role == "test":
            questions = self._splits["train"]
            self._splits["train"] = questions.select(question_order(list(questions["label"])))
        shown = self._splits[config["fewshot_split"]].to_list()
        self._pool = Pool(shown, partial(texts_key, inputs=self._task.inputs))
        config["metadata"] = {**config.get("metadata", {}), STAMP_KEY: stamp.model_dump()}
        config["doc_to_choice"] = prefix_free(answer_words(config.get("doc_to_choice"), self._task))
        super().__init__(config=_with_worst_cases(_with_own_metric(config, self._task), stamp))
        self.set_fewshot_seed(0)

    def download(self, *_: Any, **__: Any) -> None:
        self.dataset = self._splits

    def doc_to_text(self, doc: Row, doc_to_text: Any = None) -> str:
        prompt = doc_to_text or self.config.doc_to_text
        # Functions, bare column names and the harness's own filter are left to the harness.
        is_plain = isinstance(prompt, str) and prompt not in doc and "regex_replace" not in prompt
        if prompt is None or is_plain:
            return question(doc, self._task, prompt, self._stamp.wording)
        return super().doc_to_text(doc, doc_to_text)

    def doc_iterator(self, **options: Any) -> Iterator[tuple[int, Row]]:
        """Each question, with the texts of every perturbation that was asked for and changes it."""
        for position, doc in super().doc_iterator(**options):
            texts = [doc[column] for column in self._task.inputs]
            forms = [
                {"name": name, "texts": changed}
                for name in self._stamp.variants
                if (changed := perturb(name, texts, doc["row"]))
            ]
            yield position, {**doc, VARIANTS_KEY: forms} if self._stamp.variants else doc

    def construct_requests(self, doc: Row, ctx: str, **options: Any) -> list[Instance]:
        requests = super().construct_requests(doc, ctx, **options)
        for form in doc.get(VARIANTS_KEY, []):
            changed = doc | dict(zip(self._task.inputs, form["texts"], strict=True))
            requests += super().construct_requests(doc, self._prompt_for(changed), **options)
        for position, request in enumerate(requests):
            request.idx = position
        return requests

    def process_results(self, doc: Row, results: Sequence[tuple[float, bool]]) -> dict[str, Any]:
        size, variants = len(self._task.labels), self._stamp.variants
        own, *others = (results[start : start + size] for start in range(0, len(results), size))
        worst = {_WORST_CASES[each.kind]: is_right(doc, own) for each in variants.values()}
        for form, answers in zip(doc.get(VARIANTS_KEY, []), others, strict=True):
            worst[_WORST_CASES[variants[form["name"]].kind]] *= is_right(doc, answers)
        return super().process_results(doc, own) | worst


def texts_key(row: Row, inputs: Sequence[str]) -> bytes:
    # A pair with its two halves swapped still gives the answer away.
    return text_key((str(row[name]) for name in inputs), in_any_order=True)


def question_order(labels: Sequence[int]) -> list[int]:
    """A fixed shuffle of positions that goes round the labels.

    A split starts with its hardest rows, so `--limit` on its own order would overstate it.
    """
    by_label: dict[int, list[int]] = defaultdict(list)
    for position in Random(0).sample(range(len(labels)), len(labels)):
        by_label[labels[position]].append(position)
    rounds = zip_longest(*by_label.values())
    return [position for turn in rounds for position in turn if position is not None]


def _stamp(config: dict[str, Any], data: TaskData, wording: int) -> Stamp:
    """Checks a task file's splits against the record, and describes what it will run on."""
    task, tests = data.record.task, data.record.tests
    splits = {config["test_split"], config["fewshot_split"]}
    if "train" not in splits or not splits & set(tests):
        raise HardBenchError(
            f"Of {config['task']}'s test_split and fewshot_split, one must be train and the "
            f"other one of: {', '.join(tests)}."
        )
    (test,) = splits - {"train"}
    chosen = for_task(task) if switch(config.get("metadata", {}), "perturb") else {}
    return data.stamp(
        config,
        test,
        selection_role="train" if config["fewshot_split"] == "train" else "test",
        wording=wording,
        # `compare` counts the changed rows, from the samples.
        variants={
            n: Variant(kind=p.kind, version=p.version, changed={}) for n, p in chosen.items()
        },
    )


def _with_own_metric(config: dict[str, Any], task: TaskInfo) -> dict[str, Any]:
    if (metric := OWN_METRICS.get(task.metric)) is None:
        return config
    entry = {"metric": metric.__name__, "aggregation": metric, "higher_is_better": True}
    return {
        **config,
        "metric_list": [*config["metric_list"], entry],
        "process_results": partial(config["process_results"], own_metric=metric.__name__),
    }


def _with_worst_cases(config: dict[str, Any], stamp: Stamp) -> dict[str, Any]:
    names = dict.fromkeys(_WORST_CASES[variant.kind] for variant in stamp.variants.values())
    entries = [{"metric": name, "aggregation": "mean", "higher_is_better": True} for name in names]
    return {**config, "metric_list": [*config["metric_list"], *entries]}
