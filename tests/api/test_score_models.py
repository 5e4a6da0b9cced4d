"""`hard_bench.score` on models as other libraries leave them, and on rows with an item too many."""

import copy
from collections import namedtuple

import numpy as np
import pytest
import torch
import transformers as hf
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from datasets import ClassLabel, Dataset
from torch import nn
from torch.nn.functional import cross_entropy

from hard_bench import HardBenchError, score
from hard_bench.errors import HardBenchWarning

pytestmark = [
    pytest.mark.filterwarnings("error::hard_bench.errors.HardBenchWarning"),
    pytest.mark.usefixtures("seeded"),
]

X = torch.randn(20, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(20) % 3
ROWS = list(zip(X, Y, strict=True))
Result = namedtuple("Result", "features scores")


class Net(nn.Module):
    """Returns whatever `result` makes of its features and logits."""

    def __init__(self, result=lambda features, logits: logits):
        super().__init__()
        self.body, self.head, self.result = nn.Linear(4, 32), nn.Linear(32, 3), result

    def forward(self, x):
        features = self.body(x).tanh()
        return self.result(features, self.head(features))


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, **inputs):
        return self.inner(**inputs).logits


def assert_as_autograd(found, net):
    for row, (x, y) in enumerate(ROWS):
        loss = cross_entropy(net.head(net.body(x).tanh()), y)
        gradients = torch.autograd.grad(loss, [p for p in net.parameters() if p.requires_grad])
        norm = torch.cat([each.flatten() for each in gradients]).norm()
        expected = loss.item(), norm.item()
        np.testing.assert_allclose((found["loss"][row], found["gradnorm"][row]), expected, 1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("rows", "batch_size"), [(20, 1), (20, 2), (20, None), (2, 2), (1, 1)])
def test_a_last_softmax_is_refused_whatever_the_batch_and_precision(rows, batch_size, precision):
    options = {"batch_size": batch_size, "precision": precision}
    for last in (lambda _, z: z.softmax(1), lambda _, z: z.log_softmax(1).exp().float()):
        with pytest.raises(HardBenchError, match="softmax"):
            score(Net(last), ROWS[:rows], **options)
    assert len(score(Net(lambda _, z: z.log_softmax(1)), ROWS[:rows], **options)["loss"]) == rows


@pytest.mark.parametrize(
    ("result", "output"),
    [
        (lambda *both: both, 1),
        (Result, "scores"),
        (lambda features, z: {"pooled": features, "out": z}, "out"),
        (lambda features, z: {"pooled": features, "logits": z}, None),
        (lambda features, z: (z, features.sum()), None),
        (lambda features, z: namedtuple("Both", "out penalty")(z, features.sum()), None),
    ],
)
def test_output_says_which_part_holds_the_logits(result, output):
    net = Net(result)
    assert_as_autograd(score(net, ROWS, output=output), net)


@pytest.mark.parametrize(
    ("result", "output", "fix"),
    [
        (lambda features, z: (features[:, :, None], z), None, "output=1"),
        (lambda *both: both, None, "output=0 for 32.*output=1 for 3"),
        (lambda _, z: {"out": z}, None, "output='out'"),
        (lambda _, z: (z,), 1, "output=0"),
        (lambda _, z: z, 1, "Leave out output="),
    ],
)
def test_logits_that_are_elsewhere_are_pointed_to(result, output, fix):
    with pytest.raises(HardBenchError, match=fix):
        score(Net(result), ROWS, output=output)


def test_a_mostly_frozen_model_is_told_what_the_norm_covers():
    net = Net()
    net.body.requires_grad_(False)
    with pytest.warns(HardBenchWarning, match=r"99 of its 259 weights: head\.weight, head\.bias"):
        score(net, ROWS)
    assert_as_autograd(score(net, ROWS, exclude=["body"]), net)


def test_mixed_precision_from_training_is_left_off_and_put_back():
    net = Net()
    bare = copy.deepcopy(net)
    # An earlier test in this process may have left another precision.
    AcceleratorState._reset_state(reset_partial_state=True)
    try:
        prepared = Accelerator(cpu=True, mixed_precision="bf16").prepare(net)
        rounded = prepared(X)
        assert not torch.allclose(rounded, bare(X), atol=1e-4)
        assert_as_autograd(score(prepared, ROWS), bare)
        assert prepared(X).equal(rounded)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    with torch.autocast("cpu"):
        found = score(bare, ROWS)
    assert_as_autograd(found, bare)


def test_rounding_that_cannot_be_taken_off_is_a_warning():
    class Autocasting(Net):
        def forward(self, x):
            with torch.autocast("cpu"):
                return super().forward(x).float()

    for net, cause in ((Net().bfloat16(), r"model\.float\(\)"), (Autocasting(), "autocast")):
        with pytest.warns(HardBenchWarning, match=f"not exact.*{cause}"):
            score(net, ROWS[:1])
        score(net, ROWS[:1], precision="bfloat16")
        assert not any(module._forward_pre_hooks for module in net.modules())


def test_a_wrapped_transformer_has_its_labels_matched_by_name():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 9}
    config = hf.BertConfig(id2label={0: "good", 1: "bad"}, initializer_range=0.5, **sizes)
    model, tokens = hf.BertForSequenceClassification(config).eval(), [[3, 4], [5, 6], [7, 3]]
    rows = Dataset.from_dict({"input_ids": tokens, "label": [0, 1, 1]})
    found = score(Wrapper(model), rows.cast_column("label", ClassLabel(names=["bad", "good"])))
    logits = model(torch.tensor(tokens)).logits.detach()
    expected = cross_entropy(logits, torch.tensor([1, 0, 0]), reduction="none")
    np.testing.assert_allclose(found["loss"], expected, rtol=1e-4)


@pytest.mark.parametrize("last", [lambda i: i, lambda i: f"{i}.png", lambda i: i / 7 + 0.1])
@pytest.mark.parametrize("takes_two", [False, True])
def test_an_item_after_the_label_is_said_to_be_taken_for_it(last, takes_two):
    class Optional(Net):
        def forward(self, x, target=None):
            return super().forward(x)

    net, rows = Optional() if takes_two else Net(), [(*row, last(i)) for i, row in enumerate(ROWS)]
    with pytest.raises(HardBenchError, match=r"last is taken for the label.*row\[:-1\]"):
        score(net, rows)
    assert_as_autograd(score(net, (row[:-1] for row in rows)), net)
