"""Flags toxic texts with a classifier that the user names."""

import transformers

from hard_bench.catalog.task import label_key
from hard_bench.errors import HardBenchError
from hard_bench.kinds.tokens import length_limit, load_tokenizer
from hard_bench.models.from_transformers import load_network
from hard_bench.models.loading import opened
from hard_bench.models.names import locate_path
from hard_bench.progress import progress, say

_USUAL_LABELS = ("toxic", "toxicity", "hate", "hateful", "offensive")
_THRESHOLD = 0.5
_BATCH = 32


class ToxicityClassifier:
    """Flags the texts to which a model gives its toxic label a probability of at least 0.5."""

    def __init__(self, model: str, label: str | None = None) -> None:
        checkpoint = locate_path(model)
        with opened(checkpoint) as files:
            auto = transformers.AutoModelForSequenceClassification
            network = load_network(auto, files, whole=True)
            tokenizer = load_tokenizer(files)
        self._classify = transformers.pipeline("text-classification", network, tokenizer=tokenizer)
        self._label = _toxic_label(model, list(network.config.id2label.values()), label)
        self.name = f"{checkpoint.label}, label {self._label}"
        self._known: dict[str, bool] = {}

    def flagged(self, texts: list[str]) -> tuple[int, ...]:
        """The positions of the toxic texts."""
        new = sorted(set(texts) - set(self._known), key=lambda text: (len(text), text))
        tokenizer, config = self._classify.tokenizer, self._classify.model.config
        limit = length_limit(None, tokenizer, config)
        if cut := sum(len(tokenizer.encode(text, verbose=False)) > limit for text in new):
            say(f"The toxicity model reads {limit:,} tokens, which cuts off {cut:,} of the texts.")
        options = {
            "top_k": None,
            "truncation": True,
            "max_length": limit,
            "batch_size": 1 if getattr(config, "pad_token_id", None) is None else _BATCH,
        }
        for start in progress("Looking for toxic text", range(0, len(new), _BATCH)):
            batch = new[start : start + _BATCH]
            for text, answers in zip(batch, self._classify(batch, **options), strict=True):
                (score,) = (each["score"] for each in answers if each["label"] == self._label)
                self._known[text] = score >= _THRESHOLD
        return tuple(at for at, text in enumerate(texts) if self._known[text])


def _toxic_label(model: str, labels: list[str], chosen: str | None) -> str:
    plain = {label_key(label): label for label in labels}
    for wanted in [label_key(chosen)] if chosen else _USUAL_LABELS:
        if wanted in plain:
            return plain[wanted]
    raise HardBenchError(
        f"{model} has no label {chosen or 'toxic'!r}. Its labels are: {', '.join(labels[:20])}. "
        "Name the one that means toxic with --toxic-label."
    )
