"""Each rule against plain autograd, on small models built to catch a wrong attribution."""

import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hard_bench.errors import HardBenchWarning
from hard_bench.scoring import Scorer, kernels, reference_scores
from hard_bench.scoring import terms as shares

D = 4  # Also a batch size and a length below, so that no shape tells the axes apart.


pytestmark = pytest.mark.usefixtures("seeded")


class Net(nn.Module):
    """Ids (B, T) -> embedding -> `body` (B, T, D) -> a pooling that knows the order -> logits."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        self.words, self.head = nn.Embedding(6, D, padding_idx=0), nn.Linear(D, 3)
        self.layer, self.bare = nn.Linear(D, D), nn.Parameter(torch.randn(D))
        for name, part in parts.items():
            setattr(self, name, part)
        nn.init.normal_(self.words.weight)

    def forward(self, ids):
        x = self.body(self, self.words(ids), ids).tanh()
        return self.head((x * torch.linspace(0.5, 1, x.shape[1])[:, None]).mean(1))


def warnings_while_exact(model, batches, classes=3):
    scorer = Scorer(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for inputs in batches:
            labels = torch.randint(classes, (len(next(iter(inputs.values()))),))
            found, expected = scorer(inputs, labels), reference_scores(model, inputs, labels)
            torch.testing.assert_close(found.gradnorm, expected.gradnorm, rtol=1e-4, atol=0)
            torch.testing.assert_close(found.loss, expected.loss, rtol=1e-4, atol=0)
    return [str(each.message) for each in caught if each.category is HardBenchWarning]


def id_batches():
    shapes = [(D, D), (3, 6), (6, 2), (2, 2), (1, 4), (1, 6), (8, 8)]
    return [{"ids": torch.randint(6, shape)} for shape in shapes]


def positions(x):
    return torch.arange(x.shape[1])


def table():
    return nn.Embedding(8, D, padding_idx=1)


def changed_later(m, x, _):
    scale = m.bare * 2
    y = x + scale
    return y * scale.add_(m.layer.bias)


FAST = {
    "a layer called twice": lambda m, x, _: m.layer(m.layer(x).tanh()),
    "a weight and its transpose": lambda m, x, _: m.layer(x).tanh() @ m.layer.weight,
    "a weight used outside its module": lambda m, x, _: F.linear(x, m.layer.weight.T, m.bare),
    "part of a weight": lambda m, x, _: F.linear(x, m.layer.weight[:2]).repeat(1, 1, 2),
    "a head tied to the embedding": lambda m, x, _: F.linear(x.tanh(), m.words.weight)[..., :D],
    "an embedding read twice": lambda m, x, ids: x * m.words(ids.flip(1)[:, :1]),
    "a bias used twice": lambda m, x, _: m.layer(x).tanh() * m.layer.bias,
    "sequence first": lambda m, x, _: m.layer(x.transpose(0, 1) * m.bare).transpose(0, 1),
    "flattened": lambda m, x, _: (m.layer(x.flatten(0, 1)) + m.bare).view(x.shape),
    "windows": lambda m, x, _: m.layer(x.reshape(-1, 2, D)).view(x.shape),
    "positions (T,)": lambda m, x, _: x + m.table(positions(x)),
    "positions (1, T)": lambda m, x, _: x + m.table(positions(x)[None]),
    "positions (B, T)": lambda m, x, ids: x + m.table(positions(x).expand_as(ids)),
    "positions through a layer": lambda m, x, _: m.layer(x) + m.layer(m.table(positions(x))),
    "sliced positions": lambda m, x, _: x + m.table.weight[: x.shape[1]],
    "a class token": lambda m, x, _: torch.cat([m.bare.expand(len(x), 1, D), x], 1),
    "a repeated token": lambda m, x, _: torch.cat([m.bare[None, None].repeat(len(x), 2, 1), x], 1),
    "a mask token": lambda m, x, ids: torch.where(ids[..., None] == 2, m.bare, x),
    "repeats alike": lambda m, x, _: m.layer(x.repeat_interleave(2, 1)),
    "a scalar": lambda m, x, _: x / m.bare[0].exp() - m.bare.sum(),
    "an addition in place": lambda m, x, _: x.clone().add_(m.bare),
    "a ReLU in place on a view": lambda m, x, _: m.layer(x).relu_() + x,
    "a value changed after its use": changed_later,
    "a use that is thrown away": lambda m, x, _: [m.layer(x), m.layer(x.sin())][1],
    "a use without gradient": lambda m, x, _: m.layer(x) + torch.no_grad()(m.layer)(x),
    "a branch on the shape": lambda m, x, _: m.layer(x) if x.shape[1] > 4 else x * m.bare,
}


@pytest.mark.parametrize("case", FAST)
def test_the_fast_path_is_exact(case):
    assert warnings_while_exact(Net(FAST[case], table=table()), id_batches()) == []


@pytest.mark.parametrize("case", ["a head tied to the embedding", "positions through a layer"])
def test_norms_are_the_same_when_memory_allows_one_example_at_a_time(case, monkeypatch):
    monkeypatch.setattr(shares, "CPU_BUDGET", 1)
    assert warnings_while_exact(Net(FAST[case], table=table()), id_batches()) == []


def attending(m, x, ids):
    padding = (ids == 0) & (positions(x) > 0)
    output, weights = m.part(x, x.sin(), x[..., : m.part.vdim], key_padding_mask=padding)
    return output + weights[..., :1]


ATTENTION = {
    "an encoder layer": (
        lambda m, x, ids: m.part(x, src_key_padding_mask=(ids == 0) & (positions(x) > 0)),
        lambda: nn.TransformerEncoderLayer(D, 2, 8, batch_first=True),
    ),
    "a decoder layer, time first": (
        lambda m, x, _: m.part(x.transpose(0, 1), x.sin().transpose(0, 1)).transpose(0, 1),
        lambda: nn.TransformerDecoderLayer(D, 2, 8, bias=False),
    ),
    "other keys": (attending, lambda: nn.MultiheadAttention(D, 2, batch_first=True)),
    "narrower values": (attending, lambda: nn.MultiheadAttention(D, 2, batch_first=True, vdim=3)),
}


@pytest.mark.parametrize("case", ATTENTION)
def test_pytorchs_own_attention_is_on_the_fast_path(case):
    body, part = ATTENTION[case]
    assert warnings_while_exact(Net(body, part=part()), id_batches()[:3]) == []


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x, scale)
        return x * scale

    @staticmethod
    def backward(ctx, gradient):
        x, scale = ctx.saved_tensors
        return gradient * scale, (gradient * x).sum((0, 1))


def time_major(m, x, _):
    rows = m.layer(x.transpose(0, 1).flatten(0, 1))
    return rows.unflatten(0, (-1, len(x))).transpose(0, 1)


def written_into(m, x, _):
    x = x.clone()
    x[:, 0] = m.bare
    return x


SLOW = {
    "a custom function": (lambda m, x, _: Scale.apply(x, m.bare), "bare"),
    "an assignment": (written_into, "bare"),
    "one use with a rule and one without": (
        lambda m, x, _: torch.einsum("btd,ed->bte", m.layer(x), m.layer.weight),
        "uses layer.weight.",
    ),
    "an option that the rule lacks": (
        lambda m, x, _: torch.addmm(m.bare, x.flatten(0, 1), m.layer.weight, alpha=2).view(x.shape),
        "layer.weight",
    ),
    "flattened with time first": (time_major, "layer.weight, layer.bias"),
    "examples in another order": (lambda m, x, _: m.layer(x.flip(0)).flip(0), "layer.weight"),
    "a recurrent layer": (lambda m, x, _: m.gru(x)[0], "gru.weight_hh_l0"),
    "gradients scaled by frequency": (
        lambda m, x, ids: x + F.embedding(ids, m.table.weight, scale_grad_by_freq=True),
        "table.weight",
    ),
}


@pytest.mark.parametrize("case", SLOW)
def test_a_use_with_no_rule_is_exact_and_named_once(case):
    body, name = SLOW[case]
    model = Net(body, gru=nn.GRU(D, D, batch_first=True), table=table())
    (message,) = warnings_while_exact(model, id_batches())
    assert name in message
    assert "words" not in message


def by_length(m, x, ids):
    order = (ids != 0).sum(1).argsort(stable=True)
    return m.layer(x[order])[order.argsort()]


def without_padding(m, x, ids):
    return torch.zeros_like(x).index_put((ids != 0,), m.layer(x[ids != 0]))


def by_length_in_numpy(m, x, ids):
    order = np.asarray((ids != 0).sum(1)).argsort()
    return m.layer(x[order])[order.argsort()]


def once_for_each_token(m, x, ids):
    owners = torch.arange(len(x)).repeat_interleave((ids != 0).sum(1))
    return x.index_add(0, owners, m.layer(x[owners]))


@pytest.mark.parametrize(
    "body", [by_length, without_padding, by_length_in_numpy, once_for_each_token]
)
def test_a_layout_that_is_regular_only_in_the_first_batch_is_not_trusted(body):
    even, uneven = torch.tensor([[1, 2, 0], [3, 4, 0]]), torch.tensor([[1, 2, 5], [3, 0, 0]])
    (message,) = warnings_while_exact(Net(body), [{"ids": even}, {"ids": uneven}])
    assert "layer.weight" in message


def test_a_branch_first_taken_in_a_later_batch_is_checked_too():
    model = Net(lambda m, x, ids: time_major(m, x, ids) if x.shape[1] == 2 else m.layer(x))
    (message,) = warnings_while_exact(model, id_batches())
    assert "layer.weight" in message


def test_a_first_batch_of_single_tokens_vouches_for_no_longer_ones():
    batches = [{"ids": torch.randint(1, 6, (3, length))} for length in (1, 4)]
    (message,) = warnings_while_exact(Net(time_major), batches)
    assert "layer.weight" in message


def window_major(m, x, _):
    rows = x.unflatten(1, (-1, 4)).transpose(0, 1)
    return m.layer(rows.flatten(0, 2)).view(rows.shape).sum(0)


ONE_PIECE_AT_FIRST = {
    "windows": window_major,
    "pieces": lambda m, x, _: m.layer(torch.cat(x.split(4, 1)).flatten(0, 1)).view(-1, 4, D)[
        : len(x)
    ],
    "copies": lambda m, x, _: m.layer(x.repeat(x.shape[1] // 4, 1, 1))[: len(x)],
}


@pytest.mark.parametrize("case", ONE_PIECE_AT_FIRST)
def test_a_first_batch_that_the_model_takes_in_one_piece_vouches_for_no_longer_one(case):
    batches = [{"ids": torch.randint(1, 6, (3, length))} for length in (4, 12)]
    (message,) = warnings_while_exact(Net(ONE_PIECE_AT_FIRST[case]), batches)
    assert "layer.weight" in message


def test_a_value_that_the_model_caches_keeps_its_gradient():
    def cached(m, x, _):
        m.cache = m.cache or [m.bare.exp()]
        return x * m.cache[0]

    model, inputs, labels = Net(cached, cache=[]), id_batches()[0], torch.tensor([0, 1, 2, 0])
    with pytest.warns(HardBenchWarning, match="bare"):
        found = Scorer(model)(inputs, labels)
    model.body = lambda m, x, _: x * m.bare.exp()
    torch.testing.assert_close(found.gradnorm, reference_scores(model, inputs, labels).gradnorm)


def test_a_branch_that_the_probed_rows_do_not_take_is_checked_too():
    ids = torch.ones(9, 3, dtype=int)
    ids[1] = 5
    model = Net(lambda m, x, ids: time_major(m, x, ids) if (ids == 5).any() else m.layer(x))
    (message,) = warnings_while_exact(model, [{"ids": ids}])
    assert "layer.weight" in message


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x, _: x + 0.1 * x.mean(0),
        lambda m, x, _: x + 0.1 * x.detach().mean(0),
        lambda m, x, _: m.norm(x.mT).mT,
    ],
)
def test_examples_that_interact_are_scored_alone(body):
    model = Net(body, norm=nn.BatchNorm1d(D, track_running_stats=False))
    (message,) = warnings_while_exact(model, id_batches())
    assert "interact" in message


def random_layer(rng, axes, channels):
    """A layer over (B, channels, *space), and how many channels it gives."""
    if rng.random() < 0.4:
        norm = rng.choice(
            [
                getattr(nn, f"BatchNorm{axes}d")(channels),
                getattr(nn, f"InstanceNorm{axes}d")(channels, affine=True),
                nn.GroupNorm(2, channels),
            ]
        )
        for tensor in norm.state_dict().values():
            if tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5)
        return norm, channels
    groups = rng.choice([1, 1, 2, channels])
    outputs, stride = groups * rng.choice([2, 4, 16]), rng.choice([1, 1, 2])
    layer = getattr(nn, f"Conv{axes}d")(
        channels,
        outputs,
        kernel_size=[rng.randint(1, 3) for _ in range(axes)],
        stride=stride,
        padding=rng.choice([1, 2, "valid", "same"] if stride == 1 else [1, 2]),
        dilation=rng.choice([1, 2]),
        groups=groups,
        bias=rng.random() < 0.7,
        padding_mode=rng.choice(["zeros", "zeros", "replicate"]),
    )
    return layer, outputs


@pytest.mark.parametrize("seed", range(40))
def test_random_stacks_of_convolutions_and_norms_are_exact(seed):
    rng = random.Random(seed)
    axes, frames = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2])
    first, channels = random_layer(rng, axes, 4)
    second, channels = random_layer(rng, axes, channels)
    model = nn.Sequential(
        nn.Flatten(0, 1),  # An example may be several images, as a video is.
        *(first, nn.Tanh(), second, nn.Tanh(), getattr(nn, f"AdaptiveAvgPool{axes}d")(2)),
        *(nn.Unflatten(0, (-1, frames)), nn.Flatten(2)),
        rng.choice([nn.LayerNorm, nn.RMSNorm])(channels * 2**axes),
        *(nn.Flatten(), nn.Linear(frames * channels * 2**axes, 3)),
    )
    for parameter in list(model.parameters())[:-1]:
        parameter.requires_grad_(rng.random() < 0.8)
    if axes == 2 and rng.random() < 0.5:
        model.to(memory_format=torch.channels_last)
    space = [rng.randint(11, 12) for _ in range(axes)]
    batches = [{"input": torch.randn(n, frames, 4, *space)} for n in (rng.randint(2, 4), 3)]
    assert warnings_while_exact(model, batches) == []


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_with_few_positions_is_exact_once_or_twice(groups, layout):
    layer = nn.Conv2d(32, 32, 3, padding=1, groups=groups).to(memory_format=layout)
    model = nn.Sequential(layer, nn.Tanh(), nn.Flatten(), nn.Linear(128, 3))
    assert warnings_while_exact(model, [{"input": torch.randn(3, 32, 2, 2)}]) == []
    model = nn.Sequential(layer, nn.Tanh(), *model)
    assert warnings_while_exact(model, [{"input": torch.randn(3, 32, 2, 2)}]) == []


@pytest.mark.parametrize("case", ["a weight and its transpose", "a ReLU in place on a view"])
@pytest.mark.usefixtures("either_library")
def test_the_matrix_product_for_large_layers_is_exact(case):
    whole, first_token = Net(FAST[case]), Net(lambda *args: FAST[case](*args)[:, :1])
    assert warnings_while_exact(whole, id_batches()) == []
    assert warnings_while_exact(first_token, id_batches()) == []
    whole.layer.requires_grad_(False)
    assert warnings_while_exact(whole, id_batches()) == []


@pytest.mark.parametrize("examples", [2, 16])
def test_pooling_breaks_ties_and_overlaps_as_pytorch_does(examples):
    images = torch.randint(3, (examples, 6, 9, 8)).float().requires_grad_()
    pools = (kernels.max_pool2d, F.max_pool2d)
    found, expected = (pool(images, 3, stride=2, padding=1, ceil_mode=True) for pool in pools)
    gradient = torch.randn_like(expected)
    assert torch.equal(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, images, gradient) for y in (found, expected))
    )


def test_a_model_that_magnifies_rounding_stays_on_the_fast_path(monkeypatch):
    """As in Pythia, a small difference of large numbers decides the gradient."""
    model = Net(lambda m, x, _: m.layer(x) - 3e4)
    model.layer.bias.data += 3e4
    # Another library's products, as the scorer may use, differ from PyTorch's in the last bit.
    monkeypatch.setattr(kernels, "linear", lambda *args: F.linear(*args) * (1 - 2**-23))
    inputs, labels = {"ids": torch.randint(1, 6, (8, 2))}, torch.arange(8) % 3
    with warnings.catch_warnings():
        warnings.simplefilter("error", HardBenchWarning)
        found = Scorer(model)(inputs, labels).gradnorm
    errors = (found / reference_scores(model, inputs, labels).gradnorm - 1).abs()
    assert 1e-4 < errors.max() < 2e-2


def test_a_routers_choice_for_each_token_keeps_the_fast_path_but_a_choice_of_rows_does_not():
    def by_score(m, x, _):
        order = x[:, 0, 0].topk(len(x)).indices
        return m.layer(x[order])[order.argsort()]

    routed = Net(lambda m, x, _: m.layer(x) * x.topk(2).values.sum(2, keepdim=True))
    assert warnings_while_exact(routed, id_batches()) == []
    model = Net(by_score)
    model.words.weight.data[:, 0] = torch.arange(6)
    in_order, reverse = torch.tensor([[5, 1], [3, 2]]), torch.tensor([[3, 2], [5, 1]])
    (message,) = warnings_while_exact(model, [{"ids": in_order}, {"ids": reverse}])
    assert "layer.weight" in message
