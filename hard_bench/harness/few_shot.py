"""What all of Hard-Bench's tasks in the harness share: a prompt shows rows of one split."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from random import Random
from typing import Any

from lm_eval.api.samplers import FirstNSampler
from lm_eval.api.task import ConfigurableTask

from hard_bench.errors import HardBenchError
from hard_bench.harness.evaluated_model import (
    can_count,
    evaluated_model,
    excess_tokens,
    model_identity,
    restore_output_layer,
)
from hard_bench.harness.logs import STAMP_KEY, Stamp

Row = dict[str, Any]


class _Stop(SystemExit, HardBenchError):
    """A user's mistake that ends `lm_eval`, which catches nothing, without a traceback."""


class Pool:
    """The rows that may be shown answered.

    A row with a question's `key` is a copy of it. `labels` stand in for the rows' own.
    """

    def __init__(
        self, rows: Iterable[Row], key: Callable[[Row], bytes], labels: Sequence[int] | None = None
    ) -> None:
        self._key = key
        self._by_label: dict[int, list[Row]] = defaultdict(list)
        self._copies: dict[bytes, list[tuple[int, Row]]] = defaultdict(list)
        for position, row in enumerate(rows):
            label = row["label"] if labels is None else labels[position]
            self._by_label[label].append(row)
            self._copies[key(row)].append((label, row))

    def draw(self, count: int, question: Row, rng: Random) -> list[Row]:
        """`count` rows in random order, as even over the labels as the pool allows.

        The labels are settled first, so pools of equal size show the same sequence of answers.
        """
        return self._draw(count, self._copies.get(self._key(question), []), rng)

    def shared_draw(self, count: int, question: Row, rng: Random) -> list[Row]:
        """The same rows for every question, unless they hold a copy of this one."""
        copies = self._copies.get(self._key(question), [])
        shared = self._draw(count, [], rng)
        if any(row is copy for row in shared for _, copy in copies):
            return self._draw(count, copies, rng)
        return shared

    def _draw(self, count: int, barred: Sequence[tuple[int, Row]], rng: Random) -> list[Row]:
        rows = dict(sorted(self._by_label.items()))
        for label, copy in barred:
            rows[label] = [row for row in rows[label] if row is not copy]
        available = sum(map(len, rows.values()))
        if count > available:
            raise HardBenchError(
                f"{count} demonstrations were asked for, and only {available} rows can be shown. "
                f"Pass --num_fewshot {available} or fewer, or build the splits with a larger --k."
            )
        turns = rng.sample(list(rows), len(rows))
        rounds = (label for depth in range(count) for label in turns if depth < len(rows[label]))
        labels = list(islice(rounds, count))
        rng.shuffle(labels)
        chosen = {label: rng.sample(rows[label], n) for label, n in Counter(labels).items()}
        return [chosen[label].pop() for label in labels]


class Demonstrating(ConfigurableTask):
    """A task that draws its demonstrations from `_pool`.

    Plain YAML cannot do this: the harness shows a sampler the question only when both come from
    one split, and gives a loader no way to write into the results.
    """

    _pool: Pool
    _stamp: Stamp

    def _begin(self) -> None:
        """Writes the stamp into the config, which the harness saves with its results."""
        stamped = {STAMP_KEY: self._stamp.model_dump()}
        self.set_config("metadata", (self.config.metadata or {}) | stamped)
        self.set_fewshot_seed(0)

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        self._seed = Random().getrandbits(64) if seed is None else seed

    def fewshot_context(self, doc: Row, num_fewshot: int, **options: Any) -> str:
        self._shown = self._draw(doc, num_fewshot)
        self.sampler = FirstNSampler(self._shown)
        self._prompt_options = options
        # The harness asks for this question's requests next, and its variants need the same shots.
        self._prompt_for = partial(super().fewshot_context, num_fewshot=num_fewshot, **options)
        return self._prompt_for(doc)

    def construct_requests(self, doc: Row, ctx: str, **options: Any) -> Any:
        self._request_options = options
        return super().construct_requests(doc, ctx, **options)

    def build_all_requests(self, **options: Any) -> None:
        try:
            self._build_and_check(options)
        except HardBenchError as error:
            raise _Stop(str(error)) from error

    def _build_and_check(self, options: Mapping[str, Any]) -> None:
        # That cache's key has neither the seed nor the data, so it would serve the wrong prompts.
        super().build_all_requests(**{**options, "cache_requests": False})
        if (lm := evaluated_model()) is None:
            return
        metadata = self.config.metadata
        restore_output_layer(lm, metadata)
        metadata[STAMP_KEY]["model_identity"] = model_identity(lm, metadata)
        if can_count(lm, self.instances[0]):
            self._require_fit(lm, options)
            metadata[STAMP_KEY]["cut_prompts"] = 0

    def _question_id(self, doc: Mapping[str, Any]) -> object:
        return doc["row"]

    def _draw(self, doc: Row, count: int) -> list[Row]:
        stamp = self._stamp
        key = f"{self._seed}/{stamp.task}/{stamp.test}/{stamp.selection_role}"
        if stamp.shared_draw:
            return self._pool.shared_draw(count, doc, Random(key))
        # A generator for each question: its prompt is the same whichever others are asked.
        return self._pool.draw(count, doc, Random(f"{key}/{self._question_id(doc)}"))

    def _require_fit(self, lm: Any, options: Mapping[str, Any]) -> None:
        """Refuses prompts that the model would not read whole, and says how many shots fit."""
        questions = [list(each) for _, each in groupby(self.instances, lambda each: each.doc_id)]
        if self.config.doc_to_image:
            # A task's images are of one size, and processing them all would take long.
            questions = [max(questions, key=lambda each: len(lm.tok_encode(each[0].args[0])))]
        excess = [excess_tokens(lm, requests) for requests in questions]
        if max(excess) <= 0:
            return
        worst, shots = questions[excess.index(max(excess))][0].doc, self.config.num_fewshot or 0
        # Every process's questions count, so that all processes name one number.
        asked = self.doc_iterator(limit=options.get("limit"), samples=options.get("samples"))
        docs = [worst] if self.config.doc_to_image else [worst, *(doc for _, doc in asked)]
        too_many = bisect(range(shots), 0, key=lambda count: self._excess(lm, worst, count))
        # Each count has draws of its own, so one that fits must be tried on every question.
        counts = reversed(range(too_many))
        fitting = next((n for n in counts if all(self._excess(lm, d, n) <= 0 for d in docs)), None)
        fix = f"Pass --num_fewshot {fitting}, which fits"
        if fitting is None:
            fix = "A question does not fit even with no demonstrations. Choose another model"
        if self.OUTPUT_TYPE == "generate_until":
            fix += ", or lower max_gen_toks in --gen_kwargs, which is kept free for the answer"
        raise HardBenchError(
            f"{self.config.task}: with {shots} demonstrations, prompts are up to {max(excess):,} "
            f"tokens too long for the {lm.max_length:,} that the model is given. {fix}. "
            "If the model can read more, raise max_length in its arguments."
        )

    def _excess(self, lm: Any, doc: Row, shots: int) -> int:
        prompt = self.fewshot_context(doc, shots, **self._prompt_options)
        built = self.construct_requests(doc, prompt, **self._request_options)
        return excess_tokens(lm, built if isinstance(built, list) else [built])
