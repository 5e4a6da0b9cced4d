"""The weights that masks are chosen from, and how much each matters to a set of questions.

They are numbered as if they lay end to end. Importance is the sum of |weight × gradient|.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hard_bench.errors import HardBenchError

Positions = NDArray[np.int64]

# Architectures have many names for the block between two attentions.
_MLP = re.compile(
    r"(^|\.)(\w*mlp\w*|\w*ffn?|ffn\w+|feed_?forward|\w*moe|experts|fc[12]|intermediate"
    r"|output\.dense)\."
)
# Not the language model's MLP: attention, an expert's router, and the other senses.
_OTHER = re.compile(
    r"attention|attn\.|router|[._]gate\.weight$|vision|visual|audio|image|lm_head|projector"
)


@dataclass(frozen=True, eq=False)
class Weights:
    names: list[str]
    tensors: Sequence[nn.Parameter]

    @classmethod
    def of(cls, model: nn.Module, pattern: str | None = None) -> Self:
        """The MLPs' matrices, or the matrices whose name has a match for `pattern`."""
        matrices = {name: each for name, each in model.named_parameters() if each.ndim >= 2}
        if pattern is None:
            names = [name for name in matrices if _MLP.search(name) and not _OTHER.search(name)]
        else:
            names = [name for name in matrices if re.search(pattern, name)]
        if not names:
            kinds = dict.fromkeys(re.sub(r"\.\d+\.", ".N.", name) for name in matrices)
            cause = "MLP that is known by name" if pattern is None else f"match for {pattern!r}"
            raise HardBenchError(
                f"The model's weights have no {cause}. Choose among them with --weights and a "
                f"regular expression. They are: {', '.join(kinds)}."
            )
        tensors = [matrices[name] for name in names]
        if any(each.is_meta or each.dtype.itemsize < 2 for each in tensors):
            raise HardBenchError(
                "A quantized or offloaded model's weights cannot be zeroed one by one. "
                "Give the unquantized model, on devices that hold all of it."
            )
        return cls(names, tensors)

    @property
    def starts(self) -> list[int]:
        """Each tensor's first position, and last the number of weights."""
        return list(accumulate((each.numel() for each in self.tensors), initial=0))

    def __len__(self) -> int:
        return self.starts[-1]

    @contextmanager
    def zeroed(self, positions: Positions) -> Iterator[None]:
        """Zeroes these weights for the block, and then restores them exactly, whatever ends it."""
        ordered = np.sort(positions)
        parts = np.split(ordered, np.searchsorted(ordered, self.starts[1:-1]))
        saved = []
        try:
            for tensor, start, part in zip(self.tensors, self.starts, parts, strict=False):
                part -= start
                places = torch.from_numpy(part).to(tensor.device)
                saved.append((tensor.data, places, tensor.data.take(places)))
                tensor.data.put_(places, tensor.new_zeros(len(places)))
            yield
        finally:
            for data, places, values in saved:
                data.put_(places, values)


T = TypeVar("T")


def importance(
    model: nn.Module, weights: Weights, items: Iterable[T], loss: Callable[[T], Tensor]
) -> list[Tensor]:
    """Each weight's importance, as one float32 tensor for each of `weights`.

    Items go one at a time, because in a batch their gradients would cancel before the absolute
    value is taken.
    """
    sums = _zeros_like(weights.tensors)
    with _gradients_added_to(sums, model, weights.tensors), torch.enable_grad():
        for item in items:
            loss(item).backward()
    for total, tensor in zip(sums, weights.tensors, strict=True):
        if not total.mul_(tensor.detach().abs()).isfinite().all():
            raise HardBenchError(
                "The model's gradients are not finite. Run it with --precision float32."
            )
    if not any(total.any() for total in sums):
        raise HardBenchError("None of the weights has a part in the answers. Check --weights.")
    return sums


def _zeros_like(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Views of one block for each device: many small ones would not go back to the system."""
    parts = {}
    for device in {each.device for each in tensors}:
        sizes = [each.numel() for each in tensors if each.device == device]
        parts[device] = iter(
            torch.zeros(sum(sizes), dtype=torch.float32, device=device).split(sizes)
        )
    return [next(parts[each.device]).view(each.shape) for each in tensors]


@contextmanager
def _gradients_added_to(
    sums: Sequence[Tensor], model: nn.Module, tensors: Sequence[nn.Parameter]
) -> Iterator[None]:
    """Adds the absolute gradients of each backward pass to `sums`.

    Each gradient is dropped as soon as it is added, so one layer's exists at a time.
    """

    def add(total: Tensor, tensor: Tensor) -> None:
        if tensor.grad is not None:
            total.add_(tensor.grad.abs_())
        tensor.grad = None

    with ExitStack() as undo:
        for parameter in model.parameters():
            undo.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        for total, tensor in zip(sums, tensors, strict=True):
            tensor.requires_grad_(True).grad = None
            undo.callback(tensor.register_post_accumulate_grad_hook(partial(add, total)).remove)
        yield
