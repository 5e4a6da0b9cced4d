"""A predictor that runs in one of lm-evaluation-harness's back ends, such as a vLLM server.

Rows are tokenised here, as for a local predictor, and the back end is asked only for the
log-likelihood of token ids. So both kinds of predictor score the very same tokens.
"""

import io
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import torch
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import get_model
from lm_eval.models.api_models import TemplateAPI
from torch import Tensor, nn

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, explained, first_line
from hard_bench.kinds import kind_of
from hard_bench.kinds.tokens import length_limit, load_tokenizer
from hard_bench.models.classifier import Classifier
from hard_bench.models.from_transformers import load_config
from hard_bench.models.loading import opened
from hard_bench.models.names import Checkpoint
from hard_bench.progress import printable
from hard_bench.regenerate.backend import Backend
from hard_bench.scoring.batch import BatchScores, as_scores

_PROBE = "Five boxing wizards jump quickly over the lazy dog"
# The token ids of a context, and of the continuation whose log-likelihood is wanted.
_Request = tuple[list[int], list[int]]


class ServedModel(Classifier):
    """A model of which only the tokenizer is loaded here."""

    def __init__(
        self, backend: Backend, checkpoint: Checkpoint, task: Task, max_length: int | None
    ) -> None:
        with opened(checkpoint, task) as files:
            config, tokenizer = load_config(files), load_tokenizer(files)
            scorer = ServedScorer(backend, files, length_limit(None, tokenizer, config))
            # vLLM needs room for the one token that it is asked to generate.
            limit = scorer.longest - 1
            encoder = kind_of(task).encoder(task, files, config, min(max_length or limit, limit))
        super().__init__(nn.Module(), encoder.encode, lambda _: None)
        self.checkpoint, self.scorer = checkpoint, scorer
        scorer.require_same_tokens(tokenizer, checkpoint.name)


class ServedScorer:
    """Gives a batch of `token_rows.collate` the losses that a `LossScorer` would.

    It holds the harness's model to whole answers, and keeps it from printing a key.
    """

    names = ("loss",)

    def __init__(self, backend: Backend, files: Checkpoint, limit: int) -> None:
        self._backend, self._echo = backend, ""
        fix = "Install what it needs, or give --backend local-completions for a server."
        with explained(f"Cannot use the back end {backend.name}", fix):
            model_class: Any = get_model(backend.name)
        if not issubclass(model_class, TemplateLM) or "chat" in model_class.__name__.lower():
            raise HardBenchError(
                f"The back end {backend.name} gives no log-probabilities for a prompt's tokens. "
                "Give --backend local-completions, with a base_url that ends in /v1/completions."
            )
        arguments: dict[str, Any] = {"revision": files.commit} if files.commit else {}
        if issubclass(model_class, TemplateAPI):
            if "base_url" not in backend.arguments:
                raise HardBenchError(
                    f"The back end {backend.name} needs the server's address. Add, for example: "
                    "--model-args base_url=http://localhost:8000/v1/completions"
                )
            # Unless it is told the model's limit, the harness cuts a request to 2,048 tokens.
            arguments |= {"pretrained": files.name, "max_length": limit, **backend.arguments}
            arguments |= {"tokenizer": files.path, "tokenizer_backend": "huggingface"}
        elif backend.arguments.get("pretrained", files.name) != files.name:
            arguments = dict(backend.arguments)  # Other weights, so not of that commit.
        else:
            arguments |= {"pretrained": files.path, **backend.arguments}
        with self._guarded():
            self._lm = model_class(**arguments)
        self.longest: int = self._lm.max_length
        if isinstance(self._lm, TemplateAPI):
            self._parse, self._lm.parse_logprobs = self._lm.parse_logprobs, self._parse_whole

    def __call__(self, inputs: Mapping[str, Tensor], labels: Tensor) -> BatchScores:
        owners, requests = zip(*_requests(inputs), strict=True)
        sums = np.zeros(inputs.get("has_choice", inputs["lengths"]).shape, np.float32)
        np.add.at(sums, tuple(np.array(owners).T), self._log_likelihoods(list(requests)))
        logits = torch.from_numpy(sums)
        if "has_choice" in inputs:
            lowest = torch.finfo(logits.dtype).min
            return as_scores(logits.masked_fill(~inputs["has_choice"], lowest), labels)
        mean = logits.sum(1) / inputs["answer_ids"].ge(0).sum(1)
        return BatchScores(-mean, None, torch.stack([mean, (-mean.expm1()).log()], 1))

    def _log_likelihoods(self, requests: list[_Request]) -> list[float]:
        assert all(len(context) + len(answer) <= self.longest for context, answer in requests)
        with self._guarded():
            # The public method takes texts, and would find other tokens where the two parts meet.
            found = self._lm._loglikelihood_tokens([(None, *each) for each in requests])
        return [value for value, _ in found]

    def require_same_tokens(self, tokenizer: Any, model: str) -> None:
        """Tries the back end before any row is tokenised. A server shows what it took ids for."""
        ids = tokenizer.encode(_PROBE, add_special_tokens=False)[: self.longest - 1]
        self._log_likelihoods([(ids[:1], ids[1:])])
        sent, seen = (re.sub("[^a-z]", "", text) for text in (tokenizer.decode(ids), self._echo))
        if self._echo and sent not in seen:
            raise HardBenchError(
                f"The served model has another vocabulary than {model}. "
                "Give --predictor the Hub id or the folder of the model that is served."
            )

    def _parse_whole(self, outputs: Any, tokens: list[list[int]], **more: Any) -> Any:
        """Checks a server's reply, of which the harness would add up however little there is."""
        for reply in outputs if isinstance(outputs, list) else [outputs]:
            for choice in reply.get("choices", ()):
                given, wanted = choice.get("logprobs") or {}, len(tokens[choice["index"]]) + 1
                self._echo = choice.get("text", "") + "".join(given.get("tokens") or ())
                if (count := len(given.get("token_logprobs") or ())) != wanted:
                    raise HardBenchError(
                        f"The server gave {count:,} log-probabilities, not {wanted:,}: one for "
                        "each token that was sent, and one more. It must support `echo` with "
                        "`logprobs`, as vLLM does. If it cuts long prompts, lower --max-length."
                    )
        return self._parse(outputs=outputs, tokens=tokens, **more)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Silences the harness, whose log shows a request's headers, and explains a failure."""
        # A request that failed beside another is logged whenever it is freed, so this stays off.
        logging.getLogger("asyncio").disabled = True
        level = logging.root.manager.disable
        logging.disable()
        try:
            with redirect_stderr(io.StringIO()):
                yield
        except HardBenchError:
            raise
        except Exception as error:  # Each back end has errors of its own.
            raise HardBenchError(self._explained(error)) from None
        finally:
            logging.disable(level)

    def _explained(self, error: Exception) -> str:
        response = getattr(error, "response", None)
        status = getattr(response, "status_code", None) or getattr(error, "status", None)
        fix = "Check --model-args, and run the command again: it goes on where it was."
        if status in (401, 403):
            cause, fix = f"HTTP {status}", "Put a valid key in OPENAI_API_KEY."
        elif status:
            cause = f"HTTP {status} {getattr(response, 'text', '')}".strip()
            if status in (400, 413):
                fix = f"If a row is too long for the server, lower --max-length. {fix}"
        elif type(error).__module__.startswith(("requests", "aiohttp")):
            cause = type(error).__name__  # Its text has the address, which may hold a key.
        else:
            cause = first_line(error)
        cause = printable(self._backend.without_secrets(cause))[:300]
        return f"The back end {self._backend.name} failed ({cause}). {fix}"


def _requests(inputs: Mapping[str, Tensor]) -> Iterator[tuple[tuple[int, int], _Request]]:
    """A request for each unbroken run of scored tokens, with its row and its sequence there."""
    for row, answer in enumerate(inputs["answer_ids"].numpy()):
        own = {name: values[row].numpy() for name, values in inputs.items()}
        for sequence in np.unique(own["answer_sequences"][answer >= 0]).tolist():
            scored = np.flatnonzero((answer >= 0) & (own["answer_sequences"] == sequence))
            tokens, at = own["input_ids"], own["answer_places"][scored]
            if "sequences" in own:
                tokens, at = tokens[own["sequences"][sequence]], own["positions"][at]
            for run in np.split(np.arange(len(at)), np.flatnonzero(np.diff(at) > 1) + 1):
                context = tokens[: at[run[0]] + 1]
                yield (row, sequence), (context.tolist(), answer[scored[run]].tolist())
