"""`hard_bench.score` on models and datasets as users have them, against a plain autograd loop."""

import copy

import datasets
import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from hard_bench.api import user_rows
from hard_bench.api.score import score
from hard_bench.errors import HardBenchError

pytestmark = [
    pytest.mark.filterwarnings("error::hard_bench.errors.HardBenchWarning"),
    pytest.mark.usefixtures("seeded"),
]

X = torch.randn(9, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(9) % 3
TOKENS = [[3, 4, 5], [6, 3], [5, 5, 4, 7, 3], [4, 4, 6], [7], [6, 7], [3, 7, 7]]


@pytest.fixture
def mlp():
    layers = [nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Dropout(), nn.Linear(5, 3)]
    return nn.Sequential(*layers)


def transformer(family, **options):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 9}
    options = {"num_labels": 3, "initializer_range": 0.3, "bos_token_id": 1, **options}
    config = hf.AutoConfig.for_model(
        family, intermediate_size=8, eos_token_id=2, **sizes, **options
    )
    return hf.AutoModelForSequenceClassification.from_config(config)


def assert_as_in_a_loop(found, model, inputs, labels):
    model, rows = copy.deepcopy(model).eval(), []
    for x, y in zip(inputs, labels, strict=True):
        output = model(*(torch.as_tensor(each)[None] for each in (x if type(x) is tuple else [x])))
        z = getattr(output, "logits", output)[0].double()
        loss = -z.log_softmax(0)[y]
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        norm = torch.cat([each.flatten() for each in gradients]).norm()
        el2n = (z.softmax(0) - torch.eye(len(z))[y]).norm()
        margin = max(each for other, each in enumerate(z) if other != y) - z[y]
        rows.append([each.item() for each in (loss, norm, el2n, margin)])
    for name, column in zip(("loss", "gradnorm", "el2n", "margin"), np.array(rows).T, strict=True):
        np.testing.assert_allclose(found[name], column, rtol=1e-4, atol=1e-6, err_msg=name)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def table(**columns):
    return datasets.Dataset.from_dict({"idx": range(9), "note": ["a"] * 9, **columns})


SHAPES = {
    "tensors": lambda: TensorDataset(X, Y),
    "a column of labels": lambda: TensorDataset(X, Y[:, None].float()),
    "NumPy in float64": lambda: list(zip(X.double().numpy(), Y.numpy(), strict=True)),
    "a stream": Stream,
    "one buffer for all rows": lambda: ((b.copy_(x), y) for b in [X[0] * 0] for x, y in Stream()),
    "a generator": lambda: ({"x": x.tolist(), "labels": int(y)} for x, y in Stream()),
    "a dict and a label": lambda: [({"input": x, "other": -x}, y) for x, y in Stream()],
    "a table": lambda: table(features=X.tolist(), label=Y.tolist()),
    "a formatted table": lambda: table(features=X.tolist(), label=Y.tolist()).with_format("torch"),
    "a streamed table": lambda: table(x=X.tolist(), label=Y.tolist()).to_iterable_dataset(),
    "a transform": lambda: table().with_transform(
        lambda rows: {"x": X[rows["idx"]], "label": Y[rows["idx"]]}
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_kind_of_dataset_gives_the_scores_of_a_loop(mlp, shape):
    if shape == "a formatted table" and datasets.__version__.startswith("4."):
        pytest.skip("datasets 4 cannot format rows as tensors beside a current torchvision")
    found = score(mlp, SHAPES[shape](), batch_size=4)
    assert found["label"].tolist() == Y.tolist()
    assert_as_in_a_loop(found, mlp, X, Y)


@pytest.mark.parametrize("padding", ["none", "right", "left"])
@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
def test_token_lists_score_as_they_do_alone_however_they_are_padded(family, padding, monkeypatch):
    monkeypatch.setattr(user_rows, "_MOST_WAITING_ROWS", 6)

    def padded(row):
        fill = [] if padding == "none" else [0] * (6 - len(row))
        return fill + row if padding == "left" else row + fill

    model, labels = transformer(family), Y[:7].tolist()
    config = model.config.to_dict()
    ids, masks = [padded(row) for row in TOKENS], [padded([1] * len(row)) for row in TOKENS]
    columns = {"text": ["a"] * 7, "input_ids": ids, "attention_mask": masks, "stars": labels}
    found = score(model, datasets.Dataset.from_dict(columns), label="stars")
    assert_as_in_a_loop(found, model, TOKENS, labels)
    assert model.config.to_dict() == config


def test_a_model_that_would_not_ignore_padding_gets_none():
    class MeanOfWords(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(9, 3)

        def forward(self, ids, scale):
            return self.words(ids).mean(1) * scale[:, None]

    model, inputs = MeanOfWords(), [(row, 1.0 + len(row)) for row in TOKENS]
    found = score(model, [(*x, y) for x, y in zip(inputs, Y, strict=False)])
    assert_as_in_a_loop(found, model, inputs, Y[:7])


@pytest.mark.parametrize(
    ("theirs", "names"),
    [
        (["GOOD", "BAD", "SO_SO"], ["bad", "so so", "good"]),
        (["1", "-1", "0"], ["-1", "0", "1"]),
        (["A", "A-", "B"], ["A-", "B", "A"]),
    ],
)
def test_labels_are_matched_to_a_checkpoint_by_name(theirs, names):
    model = transformer("bert", id2label=dict(enumerate(theirs)))
    words = datasets.Dataset.from_dict({"input_ids": TOKENS[:3], "label": names})
    numbered = words.cast_column("label", datasets.ClassLabel(names=names))
    folders = type("Folders", (list,), {"classes": names})(numbered)
    for dataset in (words, numbered, Subset(numbered, range(3)), folders):
        found = score(model, dataset)
        assert found["label"].tolist() == ([1, 2, 0] if dataset is words else [0, 1, 2])
        assert_as_in_a_loop(found, model, TOKENS[:3], [1, 2, 0])


def test_the_label_minus_one_is_not_taken_for_the_class_one():
    model = transformer("bert", id2label={0: "0", 1: "1", 2: "2"})
    with pytest.raises(HardBenchError, match="'-1', which is not one of the model's classes"):
        score(model, [{"input_ids": TOKENS[0], "label": "-1"}])


def test_the_model_is_left_as_it_was_even_after_a_failure(mlp):
    mlp[3].eval()
    mlp[0].bias.requires_grad_(False)
    before, generator = copy.deepcopy(mlp), torch.get_rng_state()
    score(nn.DataParallel(mlp), TensorDataset(X, Y), exclude=["4.bias"])
    with pytest.raises(HardBenchError, match=r"row 0 .* \(9, 3\) of torch.float32"):
        score(mlp, TensorDataset(X[:, :3], Y))
    torch.testing.assert_close(mlp.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [m.training for m in mlp.modules()] == [m.training for m in before.modules()]
    assert [p.requires_grad for p in mlp.parameters()] == [True, False] + [True] * 4
    assert all(p.grad is None for p in mlp.parameters())
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_model_in_eval_mode_is_never_put_in_training_mode(mlp):
    modes, train = [], mlp.eval().train
    mlp.train = lambda mode: modes.append(mode) or train(mode)
    score(mlp, TensorDataset(X, Y))
    assert set(modes) == {False}


def test_a_batch_is_halved_until_it_fits(mlp):
    def limit(_, inputs):
        if len(inputs[0]) > 3:
            raise torch.OutOfMemoryError

    mlp.register_forward_pre_hook(limit)
    assert_as_in_a_loop(score(mlp, TensorDataset(X, Y)), mlp, X, Y)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "bert-base-uncased"}, "torch.nn.Module, not a str"),
        ({"model": nn.Linear(4, 1)}, "one logit for each class"),
        ({"model": nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))}, "gives probabilities"),
        ({"dataset": []}, "no rows"),
        ({"dataset": 3}, "row by row"),
        ({"dataset": "sst2"}, "is a str.*loaded dataset"),
        ({"dataset": {"train": [], "test": []}}, "one split"),
        ({"dataset": DataLoader(TensorDataset(X, Y))}, r"DataLoader's `\.dataset`"),
        ({"dataset": (X, Y)}, "TensorDataset"),
        ({"dataset": TensorDataset(X)}, "Row 0 is a tuple with no label"),
        ({"dataset": [{"x": X[0], "y": 0}]}, "no column 'label'.*label='y'"),
        ({"dataset": [{"text": "a", "label": 0}]}, "columns are: text, label. Tokenise"),
        ({"dataset": [{"a": X[0], "b": X[1], "label": 0}]}, r"input of the model \(input\)"),
        ({"dataset": [{"x": X[0], "label": 0}, {"label": 0}]}, "Row 1 has no 'x'"),
        ({"dataset": [(Image.new("L", (4, 1)), 0)]}, "is a Image, not an array"),
        ({"dataset": [(X[0], 0), ([], 0)]}, "Row 1's input 0 is empty"),
        ({"dataset": [(X[0], 0), (X[1], -1)]}, "Row 1 is unlabelled"),
        ({"dataset": [(X[0], None)]}, "Row 0 is unlabelled"),
        ({"dataset": [(X[0], "cat")]}, "'cat'.*class_encode_column"),
        ({"dataset": [(X[0], 0.5)]}, "0.5, which is not"),
        ({"dataset": [(X[0], [0, 1, 0])]}, "argmax"),
        ({"dataset": [(X[0], 3)]}, "label 3 is not one of the model's 3"),
        ({"label": "y"}, "rows are tuples"),
        ({"exclude": ["model"]}, "No parameter's name contains 'model'"),
        ({"batch_size": 0}, "at least 1"),
        ({"precision": "half"}, "float32 or bfloat16"),
    ],
)
def test_a_mistake_is_named(mlp, change, message):
    with pytest.raises(HardBenchError, match=message):
        score(**{"model": mlp, "dataset": TensorDataset(X, Y), **change})
