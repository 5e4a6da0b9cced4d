"""What `--backend` and `--model-args` say, and how much of that a record or a message may show."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from hard_bench.errors import HardBenchError
from hard_bench.models.names import model_label
from hard_bench.records.origin import short_hash

_SECRET = re.compile(r"(.*_)?(key|token|secret|password|headers?)", re.IGNORECASE)
# These change how fast the losses come, so work may be resumed with other values.
_OF_SPEED = {"batch_size", "num_concurrent", "max_retries", "timeout", "gpu_memory_utilization"}
# An address's user and password, and its query.
_IN_AN_ADDRESS = re.compile(r"(?<=//)[^/\s]*@|\?[^\s\"']*")


@dataclass(frozen=True)
class Backend:
    """A model class of lm-evaluation-harness, by its name there, and its arguments."""

    name: str
    arguments: Mapping[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, name: str, text: str) -> Self:
        """Reads arguments as the harness does: pairs with commas, or a JSON object."""
        from lm_eval.utils import simple_parse_args_string

        try:
            if text.lstrip().startswith("{"):
                return cls(name, json.loads(text))
            if all("=" in pair for pair in text.split(",") if pair):
                pairs = simple_parse_args_string(text)
                return cls(name, {key.strip(): value for key, value in pairs.items()})
        except ValueError:
            pass
        raise HardBenchError("--model-args takes pairs, such as base_url=URL,timeout=60, or JSON.")

    def predictor(self, given: str | None) -> str:
        """The model whose tokenizer and chat template make the requests."""
        named = [self.arguments.get(key) for key in ("tokenizer", "pretrained", "model")]
        if given and named[0] not in (None, given):
            raise HardBenchError("--predictor gives the tokenizer. Take it out of --model-args.")
        if not (model := next(filter(None, [given, *named]), None)):
            raise HardBenchError("--backend needs the model's Hub id or folder. Add --predictor.")
        return str(model)

    def described(self) -> dict[str, str]:
        """What scores record of it. The arguments are only hashed, and keys not even that."""
        deciding = {
            key: _IN_AN_ADDRESS.sub("", str(value))
            for key, value in self.arguments.items()
            if key not in _OF_SPEED and not _SECRET.fullmatch(key)
        }
        described = {"backend": self.name, "backend_key": short_hash(deciding)}
        if served := deciding.get("model") or deciding.get("pretrained"):
            is_path = served.startswith((".", "/", "~"))
            described["served_model"] = os.path.basename(served) if is_path else model_label(served)  # noqa: PTH119
        return described

    def without_secrets(self, text: str) -> str:
        secrets = [os.environ.get("OPENAI_API_KEY", "")]
        for key, value in self.arguments.items():
            if _SECRET.fullmatch(key):
                secrets += map(str, value.values() if isinstance(value, dict) else [value])
            else:
                for part in _IN_AN_ADDRESS.findall(str(value)):
                    secrets += re.findall(r"[:=]([^&@]+)", part)
        # By words, because a server may repeat a header's value without its "Bearer".
        for word in sorted(" ".join(secrets).split(), key=len, reverse=True):
            text = text.replace(word, "…")
        return _IN_AN_ADDRESS.sub("", text)
