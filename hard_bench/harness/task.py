"""The classes behind the text and image tasks in lm-evaluation-harness."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from random import Random
from typing import Any

from lm_eval.api.instance import Instance

from hard_bench.causal_lm.prompts import answer_words, prefix_free, question
from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.harness.answers import OWN_METRICS, is_right, named_probabilities
from hard_bench.harness.few_shot import Demonstrating, Pool, Row
from hard_bench.harness.logs import VARIANTS_KEY, Stamp
from hard_bench.harness.task_data import TaskData, read_data, refuse_variants, switch, worded
from hard_bench.kinds import kind_of
from hard_bench.metrics import measure
from hard_bench.perturbations import for_task, perturb
from hard_bench.records.runs import Variant
from hard_bench.same_text import text_key

_WORST_CASES = {"robustness": "robust_acc", "fairness": "fair_acc"}
_TEXT_CONFIG = "a text task's config, such as sst2_loss"
_IMAGE_CONFIG = "an image task's config, such as cifar10_loss"
# Where the harness's multimodal back ends put an image.
_PLACEHOLDER = "<image>"
# In a task's description, it stands for the list of answer words.
_WORDS = "{{labels}}"


class FewShotTask(Demonstrating):
    """A task over the config in `dataset_name`. `dataset_kwargs` go to `hard_bench.load`."""

    def __init__(self, config: dict[str, Any]) -> None:
        config, wording = worded(config)
        data = read_data(config, lambda task: kind_of(task).can_be_prompted, _TEXT_CONFIG)
        self._splits, self._task = data.splits, data.record.task
        self._stamp = stamp = _stamp(config, data, wording)
        if stamp.selection_role == "test":
            questions = self._splits["train"]
            self._splits["train"] = questions.select(question_order(list(questions["label"])))
        shown = self._splits[config["fewshot_split"]].to_list()
        self._pool = Pool(shown, partial(texts_key, inputs=self._task.inputs))
        config["doc_to_choice"] = prefix_free(answer_words(config.get("doc_to_choice"), self._task))
        super().__init__(config=_with_further_metrics(config, stamp))
        self._begin()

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


class ImageTask(Demonstrating):
    """A task over the image config in `dataset_name`. The model writes each label's name.

    The harness's multimodal back ends give no log-likelihoods, and on their own show no image
    but the question's.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        config, wording = worded(config)
        refuse_variants(config, "perturb")
        data = read_data(config, lambda task: kind_of(task).image_columns(task), _IMAGE_CONFIG)
        task, self._splits = data.record.task, data.splits
        if str(config["doc_to_text"]).count(_PLACEHOLDER) != 1:
            raise HardBenchError(f"The prompt of {config['task']} must have {_PLACEHOLDER} once.")
        self._column = task.inputs[0]
        words = answer_words(config.get("doc_to_choice"), task)
        self._words = words = [word.replace("_", " ") for word in words]
        self._stamp = data.stamp(
            config,
            config["test_split"],
            answers="named",
            labels=(*task.labels, "no label"),
            chance=task.chance,
            wording=wording,
        )
        self._pool = Pool(self._splits["train"], self._pixels_key)
        config["description"] = config.get("description", "").replace(_WORDS, ", ".join(words))
        super().__init__(config=config | {"doc_to_image": [self._column], "doc_to_choice": words})
        self._begin()

    def download(self, *_: Any, **__: Any) -> None:
        self.dataset = self._splits

    def fewshot_docs(self) -> None:
        """None, or the harness would decode the pool a second time."""

    def doc_to_image(self, doc: Row, doc_to_image: Any = None) -> list[Any]:
        # The harness asks for these just after the question's prompt.
        return [row[self._column].convert("RGB") for row in (*self._shown, doc)]

    def process_results(self, doc: Row, results: Sequence[str]) -> dict[str, Any]:
        named = named_probabilities(results[0], self._words)
        return {
            "acc": measure("accuracy", [doc["label"]], [named]),
            "worst_label_acc": (doc["label"], named),
            "no_label": named[-1],
        }

    def _pixels_key(self, row: Row) -> bytes:
        return hashlib.sha256(row[self._column].tobytes()).digest()


def texts_key(row: Row, inputs: Sequence[str]) -> bytes:
    # A pair with its two halves swapped still gives the answer away.
    return text_key((str(row[name]) for name in inputs), in_any_order=True)


def question_order(labels: Sequence[int]) -> list[int]:
    """A fixed shuffle of positions that goes round the labels.

    A split starts with its hardest rows, so `--limit` on its own order would overstate it.
    """
    shuffled = Random(0).sample(range(len(labels)), len(labels))
    rounds = zip_longest(*grouped(shuffled, labels.__getitem__).values())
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


def _with_further_metrics(config: dict[str, Any], stamp: Stamp) -> dict[str, Any]:
    """Adds the task's own metric, and the accuracy under each kind of perturbation."""
    added: dict[str, Any] = {}
    process = config["process_results"]
    if own := OWN_METRICS.get(stamp.metric):
        added[own.__name__], process = own, partial(process, own_metric=own.__name__)
    added |= {_WORST_CASES[variant.kind]: "mean" for variant in stamp.variants.values()}
    entries = [{"metric": n, "aggregation": a, "higher_is_better": True} for n, a in added.items()]
    return {**config, "metric_list": [*config["metric_list"], *entries], "process_results": process}
