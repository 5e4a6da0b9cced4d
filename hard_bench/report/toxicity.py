"""Flags toxic texts with a classifier that the user names."""

from pathlib import Path

import numpy as np
import transformers
from numpy.typing import NDArray

from hard_bench.catalog.task import label_key
from hard_bench.errors import HardBenchError, first_line
from hard_bench.kinds import length_limit
from hard_bench.models import model_label
from hard_bench.models.from_transformers import where_to_look
from hard_bench.progress import progress

_USUAL_LABELS = ("toxic", "toxicity", "hate", "hateful", "offensive")
_THRESHOLD = 0.5
_MOST_TOKENS = 256
_BATCH = 32


class ToxicityClassifier:
    """Flags the texts to which a model gives its toxic label a probability of at least 0.5."""

    def __init__(self, model: str, label: str | None = None) -> None:
        self._classify = _load(model)
        self._label = _toxic_label(
            model, list(self._classify.model.config.id2label.values()), label
        )
        self.name = f"{model_label(model)}, label {self._label}"
        self._known: dict[str, bool] = {}

    def flags(self, texts: list[str]) -> NDArray[np.bool_]:
        new = sorted(set(texts) - set(self._known), key=lambda text: (len(text), text))
        tokenizer, config = self._classify.tokenizer, self._classify.model.config
        options = {
            "top_k": None,
            "truncation": True,
            "max_length": length_limit(_MOST_TOKENS, tokenizer, config),
            "batch_size": 1 if getattr(config, "pad_token_id", None) is None else _BATCH,
        }
        for start in progress("Looking for toxic text", range(0, len(new), _BATCH)):
            batch = new[start : start + _BATCH]
            for text, answers in zip(batch, self._classify(batch, **options), strict=True):
                (score,) = (each["score"] for each in answers if each["label"] == self._label)
                self._known[text] = score >= _THRESHOLD
        return np.array([self._known[text] for text in texts])


def _load(model: str) -> transformers.Pipeline:
    folder = Path(model).expanduser()
    name = str(folder) if folder.is_dir() else model
    where = where_to_look(name)
    try:
        network, info = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, output_loading_info=True, **where
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **where)
    except Exception as error:  # A download and several loaders, each with errors of its own.
        raise HardBenchError(
            f"Cannot load the classifier {model} ({first_line(error)}). Check the name and the "
            "network, or give a folder that holds a Transformers text classifier."
        ) from error
    if info["missing_keys"]:
        raise HardBenchError(
            f"{model} is no trained classifier: it lacks {min(info['missing_keys'])}. "
            "Give --toxicity a model that was trained to find toxic text."
        )
    return transformers.pipeline("text-classification", model=network, tokenizer=tokenizer)


def _toxic_label(model: str, labels: list[str], chosen: str | None) -> str:
    plain = {label_key(label): label for label in labels}
    for wanted in [label_key(chosen)] if chosen else _USUAL_LABELS:
        if wanted in plain:
            return plain[wanted]
    raise HardBenchError(
        f"{model} has no label {chosen or 'toxic'!r}. Its labels are: {', '.join(labels[:20])}. "
        "Name the one that means toxic with --toxic-label."
    )
