"""Convolutions over one, two or three axes, grouped too, and the cheapest way to their norms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from hard_bench.scoring import kernels
from hard_bench.scoring.batch import at_least_float32
from hard_bench.scoring.linear import Outer
from hard_bench.scoring.terms import (
    GradientTerm,
    Rules,
    Site,
    alike,
    budget,
    in_chunks,
    row_squares,
)

# Padding and shifting one entry of a Gram matrix takes about as long as this many products.
_SHIFT_COST = 128
# From this many products an example, on a CPU, one call for each beats copying its patches.
_WORTH_A_CALL = 2**22
# A kernel with no more channels than this leaves most of a CPU's vector empty.
_NARROW = 8
_MANY_EXAMPLES = 32
_ALL = slice(None)


@dataclass(frozen=True)
class Patches:
    """The term of a kernel of `shape` (O, C / groups, *window).

    input is (B, k, C, *space) and gradient is (B, k, O, *positions), with k images an example.
    """

    input: Tensor
    gradient: Tensor
    shape: torch.Size
    stride: list[int]
    margins: list[tuple[int, int]]
    dilation: list[int]
    groups: int

    def dense(self, rows: slice) -> Tensor:
        if self._is_worth_a_call():
            examples = range(len(self.input))[rows]
            found = [self._by_groups(slice(row, row + 1)) for row in examples]
            return at_least_float32(found[0] if len(found) == 1 else torch.cat(found))
        if self._is_narrow():
            return at_least_float32(self._by_channels(rows))
        if self._is_for_groups():
            return at_least_float32(self._by_groups(rows))
        flat = self._unfolded(rows).dense(_ALL)
        if self._is_channels_last():
            return flat.unflatten(2, (*self.shape[2:], -1)).movedim(-1, 2)
        return flat.unflatten(2, self.shape[1:])

    def squares(self) -> Tensor:
        examples, device = len(self.input), self.input.device
        outputs, patch, channels = self.shape[0], math.prod(self.shape[1:]), self.shape[1]
        positions = self.gradient[0].numel() // outputs
        pixels = self.input[0].numel() // self.input.shape[2]
        direct, unfolded = positions * outputs * patch, positions**2 * (outputs + patch)
        shifted = positions**2 * outputs + pixels**2 * (channels + _SHIFT_COST)
        if self.groups == 1 and shifted < min(direct, unfolded):
            return in_chunks(self._by_shifts, examples, 4 * pixels**2, device)
        if self.groups == 1 and unfolded < direct:
            size = positions * patch
            return in_chunks(lambda rows: self._unfolded(rows).squares(), examples, size, device)
        size = outputs * patch
        if self._is_worth_a_call():
            size = budget(device)
        elif self._is_narrow():
            size += self.gradient[0].numel()
        elif self._is_for_groups():  # The library copies all three into layouts of its own.
            size = 2 * (size + self.input[0].numel() + self.gradient[0].numel())
        else:
            size = max(size, positions * patch)
        return in_chunks(lambda rows: row_squares(self.dense(rows)), examples, size, device)

    def _is_worth_a_call(self) -> bool:
        work = self.gradient[0].numel() * math.prod(self.shape[1:])
        return self.input.is_cpu and work >= _WORTH_A_CALL

    def _is_narrow(self) -> bool:
        examples, images = self.input.shape[:2]
        is_plain = {images, self.groups, *self.stride, *self.dilation} == {1}
        is_narrow = len(self.stride) == 2 and max(self.shape[:2]) <= _NARROW
        return self.input.is_cpu and is_plain and is_narrow and examples >= _MANY_EXAMPLES

    def _is_for_groups(self) -> bool:
        """On a CPU, copying patches is slow unless their channels lie side by side."""
        is_scattered = math.prod(self.shape[2:]) > 1 and not self._is_channels_last()
        return self.groups > 1 or (self.input.is_cpu and is_scattered)

    def _is_channels_last(self) -> bool:
        return self.input.stride(2) == 1

    def _padded(self, rows: slice) -> Tensor:
        margins = [side for pair in reversed(self.margins) for side in pair]
        input = self.input[rows]
        if not any(margins):
            return input
        # Without the k axis, `pad` recognises channels-last images and keeps them so.
        return functional.pad(input.flatten(0, 1), margins).unflatten(0, input.shape[:2])

    def _unfolded(self, rows: slice) -> Outer:
        """The convolution as a linear layer, with a token for each position."""
        patches, axes = self._padded(rows), len(self.stride)
        steps = zip(self.shape[2:], self.stride, self.dilation, strict=True)
        for axis, (window, stride, dilation) in enumerate(steps, start=3):
            patches = patches.unfold(axis, (window - 1) * dilation + 1, stride)[..., ::dilation]
        positions, window_axes = range(3, 3 + axes), range(3 + axes, 3 + 2 * axes)
        # Copying is most of the cost, so the patches keep the order that memory has.
        examples, patch = len(patches), math.prod(self.shape[1:])
        if self._is_channels_last():
            patches = patches.permute(0, 1, *positions, *window_axes, 2)
            patches = patches.reshape(examples, -1, patch)
        else:
            patches = patches.permute(0, 2, *window_axes, 1, *positions)
            patches = patches.reshape(examples, patch, -1).mT
        return Outer(_as_tokens(self.gradient[rows]), patches)

    def _by_shifts(self, rows: slice) -> Tensor:
        """The Gram form with no patches: two patches' product is the sum of their pixels'."""
        input, gradient, axes = self.input[rows], self.gradient[rows], len(self.stride)
        pixels, outputs = _as_tokens(input), _as_tokens(gradient)
        grid = (input.shape[1], *input.shape[3:])
        gram = at_least_float32(kernels.products(pixels, pixels)).reshape(-1, *grid, *grid)
        for axis in range(axes):
            sizes, before, between = list(gram.shape), [_ALL] * (axis + 2), [_ALL] * axes
            sizes[axis + 2] = sizes[axis + 3 + axes] = gradient.shape[axis + 3]
            total = gram.new_zeros(sizes)
            for read, served in self._overlaps(axis):
                total[*before, served, *between, served].add_(gram[*before, read, *between, read])
            gram = total
        gram = gram.view(len(input), outputs.shape[1], -1)
        return gram.mul_(kernels.products(outputs, outputs)).sum((1, 2)).clamp(min=0)

    def _overlaps(self, axis: int) -> Iterator[tuple[slice, slice]]:
        """For each place in the window, the pixels that it reads and the positions served."""
        pixels, positions = self.input.shape[3 + axis], self.gradient.shape[3 + axis]
        stride = self.stride[axis]
        for place in range(self.shape[2 + axis]):
            offset = place * self.dilation[axis] - self.margins[axis][0]
            first = max(0, -(offset // stride))
            last = min(positions - 1, (pixels - 1 - offset) // stride)
            if first <= last:
                read = slice(first * stride + offset, last * stride + offset + 1, stride)
                yield read, slice(first, last + 1)

    def _by_channels(self, rows: slice) -> Tensor:
        """Depthwise convolutions of the gradient by each input channel, examples as channels."""
        gradient = self.gradient[rows, 0].transpose(0, 1).contiguous()
        reach = [window - 1 for window in self.shape[2:]]
        found = [
            functional.conv2d(gradient, each.contiguous(), padding=reach, groups=len(each))
            for each in self._padded(rows).unbind(2)
        ]
        return torch.stack(found).transpose(0, 2).flip(3, 4)

    def _by_groups(self, rows: slice) -> Tensor:
        """One weight-gradient call, in which each example has groups of its own."""
        is_even = all(before == after for before, after in self.margins)
        input, gradient = self.input[rows] if is_even else self._padded(rows), self.gradient[rows]
        examples, zeros = len(input), [0] * len(self.stride)
        _, found, _ = torch.ops.aten.convolution_backward(
            gradient.transpose(0, 1).flatten(1, 2),
            input.transpose(0, 1).flatten(1, 2),
            input.new_empty(examples * self.shape[0], *self.shape[1:]),
            None,
            self.stride,
            [before for before, _ in self.margins] if is_even else zeros,
            self.dilation,
            False,
            zeros,
            examples * self.groups,
            (False, True, False),
        )
        return found.unflatten(0, (examples, -1))


def _as_tokens(images: Tensor) -> Tensor:
    """(B, k, C, *space) -> (B, T, C)."""
    return images.transpose(1, 2).flatten(2).mT


def convolution(
    site: Site,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor | None:
    """The rule for input (B·k, C, *space), weight (O, C / groups, *window) and bias (O,)."""
    if site.axis != 0 or input.ndim != weight.ndim or not site.holds_batch(input.shape):
        return None
    axes = weight.ndim - 2
    strides, dilations = _per_axis(stride, axes), _per_axis(dilation, axes)
    margins = _margins(padding, weight.shape[2:], dilations)

    def of_weight(gradient: Tensor) -> GradientTerm:
        images, gradients = alike(site.by_example(input), site.by_example(gradient))
        return Patches(images, gradients, weight.shape, strides, margins, dilations, groups)

    uses = [(weight, of_weight), site.broadcast(bias, channels_first=True)]
    options = stride, padding, dilation, groups
    output = kernels.convolution(site.function, input, site.cut(weight), site.cut(bias), *options)
    return site.tap(output, uses, [input])


def _per_axis(value: int | Sequence[int], axes: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * axes if len(values) == 1 else values


def _margins(
    padding: str | int | Sequence[int], window: Sequence[int], dilation: Sequence[int]
) -> list[tuple[int, int]]:
    """The zeros before and after each axis."""
    if padding == "same":
        totals = [(size - 1) * step for size, step in zip(window, dilation, strict=True)]
        return [(total // 2, total - total // 2) for total in totals]
    sides = _per_axis(0 if isinstance(padding, str) else padding, len(window))
    return [(side, side) for side in sides]


RULES: Rules = dict.fromkeys([torch.conv1d, torch.conv2d, torch.conv3d], convolution)
