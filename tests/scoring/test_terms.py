"""Every way to a layer's norms agrees with autograd, whichever the sizes would have chosen."""

import random

import pytest
import torch
from torch.nn import functional as F

from hard_bench.scoring import conv, kernels, linear, terms
from hard_bench.scoring.terms import row_squares

ALL = slice(None)


pytestmark = pytest.mark.usefixtures("seeded")


@pytest.mark.parametrize("seed", range(40))
def test_each_form_of_a_convolutions_term_is_its_gradient(seed, monkeypatch):
    rng = random.Random(seed)
    is_plain = seed % 3 == 0
    axes, images = (2, 1) if is_plain else (rng.randint(1, 3), rng.randint(1, 2))
    groups = 1 if is_plain else rng.choice([1, 1, 2])
    stride, dilation = ([1 if is_plain else rng.randint(1, 3) for _ in range(axes)] for _ in "sd")
    margins = [(side, side + (rng.random() < 0.3)) for side in rng.choices([0, 1, 4], k=axes)]
    weight = torch.randn(6, 4 // groups, *rng.choices([1, 2, 3], k=axes), requires_grad=True)
    input = torch.randn(3, images, *rng.choices([7, 8], k=axes), 4).movedim(-1, 2)
    input = input.contiguous() if rng.random() < 0.5 else input
    padded = F.pad(input, [side for pair in margins[::-1] for side in pair])
    convolve = getattr(F, f"conv{axes}d")
    outputs = [convolve(each, weight, None, stride, 0, dilation, groups) for each in padded]
    gradient = torch.randn(3, *outputs[0].shape)
    pairs = zip(outputs, gradient, strict=True)
    expected = torch.stack([torch.autograd.grad(y, weight, g)[0] for y, g in pairs])
    term = conv.Patches(input, gradient, weight.shape, stride, margins, dilation, groups)

    for setting in ("_SHIFT_COST", "_MANY_EXAMPLES", "_WORTH_A_CALL"):
        monkeypatch.setattr(conv, setting, 0)
        torch.testing.assert_close(term.dense(slice(1, 5)), expected[1:], rtol=1e-4, atol=1e-3)
        torch.testing.assert_close(term.squares(), row_squares(expected), rtol=1e-4, atol=0)
    if groups == 1:  # A GPU's way, and the Gram form without patches.
        torch.testing.assert_close(
            term._unfolded(ALL).squares(), row_squares(expected), rtol=1e-4, atol=0
        )
        torch.testing.assert_close(term._by_shifts(ALL), row_squares(expected), rtol=1e-4, atol=0)


@pytest.mark.usefixtures("either_library")
@pytest.mark.parametrize("tokens", [1, 2, 7, 8, 9, 15, 40])
def test_each_form_of_a_linear_layers_term_is_its_gradient(tokens, monkeypatch):
    monkeypatch.setattr(linear, "_STRIP", 4)
    left, right = torch.randn(3, tokens, 40), torch.randn(tokens, 3, 50).transpose(0, 1)
    expected = torch.einsum("btm,btn->bmn", left.double(), right.double()).square().sum((1, 2))
    for sides in ((left, right), (right, left), (left, right.contiguous())):
        found = linear.Outer(*sides).squares()
        torch.testing.assert_close(found, expected.float(), rtol=1e-5, atol=0)


def test_images_that_go_through_in_parts_come_out_the_same(monkeypatch):
    monkeypatch.setattr(kernels, "_CACHED_NUMBERS", 400)
    images, weight = torch.randn(7, 3, 8, 8), torch.randn(6, 3, 3, 3)
    found = kernels.convolution(F.conv2d, images, weight, None, 2)
    torch.testing.assert_close(found, F.conv2d(images, weight, None, 2))
    assert torch.equal(kernels.max_pool2d(images, 2), F.max_pool2d(images, 2))


def test_layers_that_share_an_input_share_its_gram_matrices(monkeypatch):
    monkeypatch.setattr(linear, "_STRIP", 4)
    monkeypatch.setattr(terms, "CPU_BUDGET", 200)
    right, memo = torch.randn(5, 10, 50), {}
    for left in (torch.randn(5, 10, 40), torch.randn(5, 10, 30)):
        expected = (left.mT @ right).square().sum((1, 2))
        found = linear.Outer(left, right, memo).squares()
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)
    assert len(memo) == 3 * 3


@pytest.mark.usefixtures("either_library")
def test_a_row_whose_gradient_begins_with_zeros_is_not_skipped():
    input, weight = torch.randn(6, 5, requires_grad=True), torch.randn(40, 5)
    gradient = torch.zeros(6, 40)
    gradient[1, -1], gradient[4, 20] = -1, 2
    for each in (gradient, gradient * 0):
        (found,) = torch.autograd.grad(kernels.linear(input, weight, None), input, each)
        torch.testing.assert_close(found, each @ weight)
