"""A Transformers causal model as a classifier of its answers, to train, test and score."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hard_bench.causal_lm.rotations import outgrows_rotations, own_rotations
from hard_bench.causal_lm.token_rows import IGNORED, TokenRow, collate
from hard_bench.causal_lm.vocabulary import token_log_probs

# Transformers' model types that obey a 4-D mask and its positions, and whose logits are their
# head's output, perhaps capped. The tests hold each to the model's own forward pass.
FAST_FAMILIES = (
    *("llama", "mistral", "smollm3", "gpt2", "gpt_neox", "phi", "phi3", "olmo2"),
    *("qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"),
    *("mixtral", "qwen2_moe", "qwen3_moe", "olmoe", "gpt_oss"),
)
# Keeps log(1 - p) finite for an answer that the model is sure of.
_LEAST_LOSS = 1e-12
_SHORT_TOKENS, _SHORT_ANSWER = 9, 4


class AnswerLogits(nn.Module):
    """Takes a batch of `token_rows.collate`, and returns logits whose cross-entropy is the loss.

    For multiple choice they are (B, choices): each choice's summed log-likelihood, and the lowest
    float for a choice that a row lacks. For completions they are (B, 2): log p and log(1 - p),
    where -log p is the mean cross-entropy of the answer's tokens, so the label is always 0.

    Only the answers' positions get logits. For `FAST_FAMILIES` these are made in chunks, and
    what a row's sequences share, such as the question of several choices, runs once.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model
        self.training = model.training

    def forward(
        self,
        input_ids: Tensor,
        answer_ids: Tensor,
        answer_places: Tensor,
        answer_sequences: Tensor,
        lengths: Tensor,
        has_choice: Tensor | None = None,
        positions: Tensor | None = None,
        sequences: Tensor | None = None,
    ) -> Tensor:
        options, width = {}, input_ids.shape[1]
        if positions is None or sequences is None:
            # With no mask, Transformers waits for the device to look for packed rows.
            if not input_ids.is_cpu and self._takes_mask(width):
                together = input_ids.new_ones(len(input_ids), width, width, dtype=torch.bool)
                options = {"attention_mask": self._mask(together)}
        elif self._takes_mask(sequences.shape[2]) and not outgrows_rotations(self.model, lengths):
            mask = self._mask(_in_one_sequence(sequences, width))
            options = {"attention_mask": mask, "position_ids": positions}
        else:
            width, lengths = sequences.shape[2], lengths.view(-1, 1)
            answer_places = answer_sequences * width + positions.gather(1, answer_places)
            input_ids = input_ids.gather(1, sequences.flatten(1)).view(-1, width)

        with own_rotations(self.model, lengths.amax(1), width):
            log_probs = self._log_probs(input_ids, answer_places, answer_ids, options)
        if has_choice is None:
            mean = log_probs.sum(1) / answer_ids.ge(0).sum(1) - _LEAST_LOSS
            return torch.stack([mean, (-mean.expm1()).log()], 1)
        choices = torch.arange(has_choice.shape[1], device=has_choice.device)
        sums = (log_probs[:, None] * (answer_sequences[:, None] == choices[:, None])).sum(2)
        return sums.masked_fill(~has_choice, torch.finfo(sums.dtype).min)

    def _log_probs(
        self, ids: Tensor, places: Tensor, targets: Tensor, options: dict[str, Tensor]
    ) -> Tensor:
        """The log-probability (B, A) of each target. `ids` may have several sequences a row."""

        def at_answers(values: Tensor) -> Tensor:
            # From the end, since prompt tuning puts tokens of its own first.
            values = values[:, -ids.shape[1] :].reshape(len(places), -1, values.shape[2])
            # A model that is spread over GPUs ends on another one than it starts on.
            index = places.to(values.device)[:, :, None]
            return values.gather(1, index.expand(-1, -1, values.shape[2]))

        head = self.model.get_output_embeddings()
        seen: list[Tensor] = []
        is_chunked = _is_fast_family(self.model) and _is_plain_linear(head)

        def before_head(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
            seen.append(at_answers(arguments[0]))
            return seen[0][:, :0] if is_chunked else seen[0]

        with nullcontext() if head is None else head.register_forward_pre_hook(before_head):
            logits = self.model(input_ids=ids, use_cache=False, return_dict=True, **options).logits
        if is_chunked:
            cap = getattr(self.model.config, "final_logit_softcapping", None)
            return token_log_probs(seen[0], head.weight, head.bias, targets, cap)
        logits = logits if seen else at_answers(logits)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        own = targets.clamp(min=0)[:, :, None]
        others = logits.scatter(2, own, torch.finfo(logits.dtype).min).logsumexp(2)
        log_probs = functional.logsigmoid(logits.gather(2, own)[:, :, 0] - others)
        return log_probs.masked_fill(targets < 0, 0)

    def _takes_mask(self, longest: int) -> bool:
        """Whether a mask of ours can stand in for the model's, on sequences up to this long."""
        adapter = getattr(self.model, "active_peft_config", None)
        if not _is_fast_family(self.model) or getattr(adapter, "is_prompt_learning", False):
            return False
        window = getattr(self.model.config, "sliding_window", None) or longest
        return longest <= window and self.model.config._attn_implementation in ("sdpa", "eager")

    def _mask(self, together: Tensor) -> Tensor:
        """Lets a token see the earlier ones that it is `together` (B, T, T) with: (B, 1, T, T)."""
        seen = together.tril()
        dtype = self.model.dtype
        mask = torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)
        return mask[:, None]


def short_rows(wrapper: nn.Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
    """Three short completions, cut from a batch's tokens, on which to check a wrapped model.

    Only `FAST_FAMILIES` get them. In another model, rows may interact once they are long, as they
    do where an expert takes only so many tokens.
    """
    is_plain = "answer_ids" in inputs and inputs.keys().isdisjoint({"has_choice", "sequences"})
    if not is_plain or not any(map(_is_fast_family, wrapper.children())):
        return None
    ids, size = inputs["input_ids"], 3 * _SHORT_TOKENS
    if ids.shape[1] < _SHORT_TOKENS or ids.numel() < size:
        return None
    ids = ids.flatten()[:size].view(3, -1).cpu()
    labels = ids.clone()
    # Answers of one token take a path of their own.
    labels[:, : -min(inputs["answer_ids"].shape[1], _SHORT_ANSWER)] = IGNORED
    return collate(list(map(TokenRow.completion, ids.numpy(), labels.numpy())))


def _is_fast_family(model: Any) -> bool:
    inner = model.get_base_model() if hasattr(model, "peft_type") else model
    # A subclass may do anything with the head's output.
    is_original = type(inner).__module__.startswith("transformers.models.")
    return is_original and inner.config.model_type in FAST_FAMILIES


def _in_one_sequence(sequences: Tensor, width: int) -> Tensor:
    """Which pairs (B, T, T) of a row's tokens some sequence holds. Padding is with itself."""
    holds = torch.zeros(*sequences.shape[:2], width, device=sequences.device)
    holds = holds.scatter(2, sequences, 1.0)
    return (holds.mT @ holds).bool() | torch.eye(width, dtype=torch.bool, device=holds.device)


def _is_plain_linear(head: Any) -> bool:
    """Whether the head is only its weight and bias, with no adapter, hook or offloading."""
    return type(head) is nn.Linear and not head._forward_hooks and "forward" not in vars(head)
