"""The class behind the image tasks, which show a vision-language model labelled pictures."""

import hashlib
from collections.abc import Sequence
from typing import Any

from hard_bench.causal_lm.prompts import answer_words
from hard_bench.errors import HardBenchError
from hard_bench.harness.answers import named_probabilities
from hard_bench.harness.few_shot import Demonstrating, Pool, Row
from hard_bench.harness.logs import STAMP_KEY
from hard_bench.harness.task_data import read_data, refuse_variants, worded
from hard_bench.kinds import kind_of
from hard_bench.metrics import measure

# Where the harness's multimodal back ends put an image.
_PLACEHOLDER = "<image>"
# In a task's description, it stands for the list of answer words.
_WORDS = "{{labels}}"
_WANTED = "an image task's config, such as cifar10_loss"


class ImageTask(Demonstrating):
    """A task over the image config in `dataset_name`. The model writes each label's name.

    The harness's multimodal back ends give no log-likelihoods, and on their own show no image
    but the question's.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        config, wording = worded(config)
        refuse_variants(config, "perturb")
        data = read_data(config, lambda task: kind_of(task).image_columns(task), _WANTED)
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
        filled = {
            "description": config.get("description", "").replace(_WORDS, ", ".join(words)),
            "doc_to_image": [self._column],
            "doc_to_choice": words,
            "metadata": {**config.get("metadata", {}), STAMP_KEY: self._stamp.model_dump()},
        }
        super().__init__(config=config | filled)
        self.set_fewshot_seed(0)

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
