"""What callers may count on, from the fast scorer and from its reference alike."""

import weakref

import pytest
import torch
from torch import nn

from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.scoring import Scorer, kernels, linear, reference_scores
from hard_bench.scoring.batch import Batch, evaluating
from hard_bench.scoring.survey import survey
from hard_bench.scoring.sweep import sweep

pytestmark = [
    pytest.mark.filterwarnings("error::hard_bench.errors.HardBenchWarning"),
    pytest.mark.usefixtures("seeded"),
]


def fast_scores(model, inputs, labels, exclude=()):
    return Scorer(model, exclude)(inputs, labels)


@pytest.fixture(params=[fast_scores, reference_scores])
def score(request):
    return request.param


@pytest.fixture
def model():
    layers = [nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(inplace=True), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(5, 3))


@pytest.fixture
def batch():
    return {"input": torch.randn(6, 4)}, torch.tensor([0, 1, 2, 2, 1, 0])


def by_formula(layer, features, labels):
    """Softmax regression has loss -log p(y) and gradient norm |p - onehot| · |(x, 1)|."""
    features = features.detach().double()
    p = (features @ layer.weight.detach().double().T + layer.bias.detach()).softmax(1)
    onehot = nn.functional.one_hot(labels, p.shape[1])
    others = p * (1 - onehot)
    residual = others - onehot * others.sum(1, keepdim=True)  # 1 - p would round to zero.
    norms = residual.norm(dim=1) * (features.square().sum(1) + 1).sqrt()
    return -p[range(len(labels)), labels].log().float(), norms.float()


def test_softmax_regression_follows_its_formula(score, batch):
    layer = nn.Linear(4, 3)
    found = score(layer, *batch)
    loss, gradnorm = by_formula(layer, batch[0]["input"], batch[1])
    torch.testing.assert_close(found.loss, loss)
    torch.testing.assert_close(found.gradnorm, gradnorm)
    torch.testing.assert_close(found.logits, layer(**batch[0]))
    assert not any(each.requires_grad for each in (found.loss, found.gradnorm, found.logits))


def test_excluded_and_frozen_parameters_add_nothing(score, model, batch):
    _, expected = by_formula(model[4], model.eval()[:4](batch[0]["input"]), batch[1])
    model.train()
    torch.testing.assert_close(score(model, *batch, exclude=["0.", "1."]).gradnorm, expected)
    model[:4].requires_grad_(False)
    torch.testing.assert_close(score(model, *batch).gradnorm, expected)


def test_a_tied_parameter_is_excluded_by_its_second_name(score, batch):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3))
    model[1].weight, model[1].bias = model[0].weight, model[0].bias
    _, expected = by_formula(model[2], model[:2](batch[0]["input"]), batch[1])
    torch.testing.assert_close(score(model, *batch, exclude=["1."]).gradnorm, expected)


def test_very_easy_examples_keep_their_digits_and_their_order(score):
    layer = nn.Linear(1, 2)
    layer.load_state_dict({"weight": torch.tensor([[1.0], [0.0]]), "bias": torch.zeros(2)})
    margins, labels = torch.tensor([[10.0], [36.0], [38.0], [70.0]]), torch.zeros(4, dtype=int)
    found = score(layer, {"input": margins}, labels)
    _, expected = by_formula(layer, margins, labels)
    torch.testing.assert_close(found.gradnorm, expected, rtol=1e-4, atol=0)
    torch.testing.assert_close(found.loss, (-margins[:, 0]).exp(), rtol=1e-4, atol=0)


def test_a_nan_stays_in_its_own_row(score, model, batch):
    clean = score(model, *batch).gradnorm
    batch[0]["input"][0, 0] = torch.nan
    found = score(model, *batch).gradnorm
    assert found[0].isnan()
    torch.testing.assert_close(found[1:], clean[1:])


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was_found(score, model, batch, fails):
    model[3].eval()
    model[0].bias.requires_grad_(False)
    model[4].weight.grad = torch.ones(3, 5)
    state = {name: value.clone() for name, value in model.state_dict().items()}
    if fails:
        with pytest.raises(RuntimeError, match="shapes"):
            score(model, {"input": torch.randn(6, 9)}, batch[1])
    else:
        score(model, *batch)
    assert [module.training for module in model.modules()] == [True] * 4 + [False, True]
    assert [p.requires_grad for p in model.parameters()] == [True, False, True, True, True, True]
    assert [p.grad is None for p in model.parameters()] == [True] * 4 + [False, True]
    assert torch.equal(model[4].weight.grad, torch.ones(3, 5))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_scoring_works_where_autograd_is_off(score, model, batch, context):
    expected = reference_scores(model, *batch).gradnorm
    with context():
        found = score(model, {"input": batch[0]["input"].clone()}, batch[1].clone())
        assert not torch.is_grad_enabled()
    torch.testing.assert_close(found.gradnorm, expected)


def test_a_model_that_changes_its_input_in_place_gets_a_copy(score, batch):
    model, original = (
        nn.Sequential(nn.ELU(inplace=True), nn.Linear(4, 3)),
        batch[0]["input"].clone(),
    )
    _, expected = by_formula(model[1], nn.functional.elu(original), batch[1])
    torch.testing.assert_close(score(model, *batch).gradnorm, expected)
    assert torch.equal(batch[0]["input"], original)


def test_sparse_embeddings_are_counted(score):
    model = nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(6, 3))
    batch = {"input": torch.tensor([[1, 1, 2], [0, 4, 0]])}, torch.tensor([0, 2])
    expected = reference_scores(model, *batch).gradnorm
    model[0].sparse = True
    torch.testing.assert_close(score(model, *batch).gradnorm, expected)


def test_low_precision_stays_on_the_fast_path(model, batch):
    expected = reference_scores(model, *batch).gradnorm
    with torch.autocast("cpu", torch.bfloat16):
        mixed = fast_scores(model, *batch)
    halved = fast_scores(model.bfloat16(), {"input": batch[0]["input"].bfloat16()}, batch[1])
    torch.testing.assert_close(mixed.gradnorm, expected, rtol=0.03, atol=0)
    torch.testing.assert_close(halved.gradnorm, expected, rtol=0.03, atol=0)


def test_bfloat16_multiplies_in_bfloat16_and_reports_in_float32(model, batch):
    expected, seen = reference_scores(model, *batch), set()
    model[4].register_forward_hook(lambda _module, _inputs, output: seen.add(output.dtype))
    found = Scorer(model, precision="bfloat16")(*batch)
    assert seen == {torch.bfloat16}
    assert not torch.is_autocast_enabled("cpu")
    torch.testing.assert_close(vars(found), vars(expected), rtol=0.03, atol=0.01)


def test_cudnn_is_off_for_a_recurrent_model_and_then_as_it_was():
    with evaluating(nn.GRU(2, 2)):
        assert not torch.backends.cudnn.enabled
    assert torch.backends.cudnn.enabled


def test_a_kernel_that_fails_only_on_a_later_batch_falls_back(model, batch, monkeypatch):
    def fail(*_):
        raise RuntimeError("no such kernel")

    scorer = Scorer(model)
    expected = scorer(*batch).gradnorm
    monkeypatch.setattr(kernels, "linear", fail)
    with pytest.raises(RuntimeError, match="shapes"):
        scorer({"input": torch.randn(6, 9)}, batch[1])
    with pytest.warns(HardBenchWarning, match="no such kernel"):
        torch.testing.assert_close(scorer(*batch).gradnorm, expected)


def test_a_sweep_never_waits_for_a_value_on_the_device():
    """Meta tensors have no values, so reading one back, which would stall a GPU, is an error."""
    model = nn.Sequential(
        *(nn.Embedding(5, 6, padding_idx=0), nn.LayerNorm(6), nn.Linear(6, 16)),
        *(nn.Unflatten(2, (4, 4)), nn.Conv2d(3, 256, 1), nn.Conv2d(256, 256, 3, padding=1)),
        *(nn.BatchNorm2d(256), nn.MaxPool2d(2), nn.Conv2d(256, 256, 2, groups=256)),
        *(nn.Flatten(), nn.Linear(256, 3)),
    )
    model.eval().to("meta")
    inputs, labels = {"input": torch.randint(5, (4, 3))}, torch.tensor([0, 1, 2, 0])
    batch, wanted = Batch.checked(inputs, labels, torch.device("meta")), set(model.parameters())
    axes = survey(model, batch)
    assert set(sweep(model, batch, wanted, axes).parameters) == wanted
    with pytest.raises(HardBenchError, match="label 3"):
        sweep(model, Batch.checked(inputs, labels + 1, torch.device("meta")), wanted, axes)


def test_the_first_batch_is_run_once_whole_and_its_checks_take_a_few_rows(model):
    batch, sizes = ({"input": torch.randn(50, 4)}, torch.arange(50) % 3), []
    model.register_forward_pre_hook(
        lambda _module, _args, inputs: sizes.append(len(inputs["input"])), with_kwargs=True
    )
    scorer = Scorer(model)
    first = scorer(*batch)
    assert sorted(sizes) == [1, 1, 2, 3, 50]
    # A resumed run checks another batch, and must come to the very same scores.
    assert torch.equal(scorer(*batch).gradnorm, first.gradnorm)


def test_a_later_batch_takes_one_run_and_sees_new_weights(model, batch):
    scorer, runs = Scorer(model), []
    scorer(*batch)
    nn.init.normal_(model[0].weight)
    expected = reference_scores(model, *batch).gradnorm
    model.register_forward_hook(lambda *_: runs.append(1))
    torch.testing.assert_close(scorer(*batch).gradnorm, expected)
    assert len(runs) == 1


def test_activations_are_freed_as_the_backward_pass_goes(batch):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
    scorer, late, alive = Scorer(model), [], []

    def at_first_layer(_module, _inputs, output):
        output.register_hook(lambda _: alive.append(late[-1]() is not None))

    model[0].register_forward_hook(at_first_layer)
    model[3].register_forward_hook(lambda _m, _i, y: late.append(weakref.ref(y.untyped_storage())))
    scorer(*batch)
    scorer(*batch)
    assert alive[-1] is False


def test_a_rule_that_disagrees_with_autograd_is_dropped(model, batch, monkeypatch):
    right = linear.Outer.squares
    monkeypatch.setattr(linear.Outer, "squares", lambda share: 1.02 * right(share))
    scorer, expected = Scorer(model), reference_scores(model, *batch).gradnorm
    with pytest.warns(HardBenchWarning, match="plain autograd"):
        assert torch.equal(scorer(*batch).gradnorm, expected)
    assert torch.equal(scorer(*batch).gradnorm, expected)


def test_running_out_of_memory_is_left_to_the_caller(model, batch, monkeypatch):
    def fail(_):
        raise torch.OutOfMemoryError

    scorer = Scorer(model)
    with monkeypatch.context() as patch:
        patch.setattr(linear.Outer, "squares", fail)
        with pytest.raises(torch.OutOfMemoryError):
            scorer(*batch)
    assert model.training
    torch.testing.assert_close(scorer(*batch).gradnorm, reference_scores(model, *batch).gradnorm)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"exclude": ["embeddings"]}, "No parameter's name contains 'embeddings'"),
        ({"exclude": ["weight", "bias"]}, "Exclude fewer"),
        ({"model": nn.Linear(4, 3).requires_grad_(False)}, "Unfreeze"),
        ({"model": nn.GRU(4, 3)}, "gave tuple"),
        ({"labels": torch.tensor([0, 1])}, "6 rows, but there are 2 labels"),
        ({"labels": torch.zeros(6)}, "one integer per example"),
        ({"labels": torch.zeros(0, dtype=int)}, "at least one example"),
        ({"labels": torch.tensor([0, 3, 0, 0, 0, 0])}, "label 3 is not one of the model's 3"),
        ({"labels": torch.tensor([0, -100, 0, 0, 0, 0])}, "label -100"),
    ],
)
def test_a_mistake_is_named(score, model, batch, change, message):
    with pytest.raises(HardBenchError, match=message):
        score(**{"model": model, "inputs": batch[0], "labels": batch[1], **change})


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, nn.InstanceNorm2d])
def test_a_norm_before_a_change_of_layout_matches_finite_differences(score, norm):
    class Tokens(nn.Module):
        def forward(self, images):
            return images.flatten(2).mT.contiguous()

    layers = [nn.Conv2d(2, 3, 1), norm(3, affine=True), Tokens(), nn.Linear(3, 2), nn.Tanh()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 3)).double().eval()
    images, labels = torch.randn(2, 2, 2, 3).double(), torch.tensor([0, 2])
    squares = 0
    with torch.no_grad():
        for value in (each for parameter in model.parameters() for each in parameter.view(-1)):
            sides = []
            for step in (1e-6, -1e-6):
                value += step
                sides.append(nn.functional.cross_entropy(model(images), labels, reduction="none"))
                value -= step
            squares += ((sides[0] - sides[1]) / 2e-6) ** 2
    found = score(model, {"input": images}, labels).gradnorm
    torch.testing.assert_close(found, squares.sqrt(), rtol=1e-6, atol=0)
