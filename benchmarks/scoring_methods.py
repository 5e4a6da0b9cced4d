"""The ways to get each example's gradient norm that benchmarks/scoring.py compares.

Each takes a model in eval mode, leaves it unchanged, and gives a function of (inputs, labels).
The rows of a batch are about equally long, and no method is given a mask.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader
from torchvision.models.resnet import BasicBlock

from hard_bench.scoring import LossScorer, Scorer, kernels

Inputs = dict[str, Tensor]
Method = Callable[[Inputs, Tensor], Tensor | None]


def _losses(model: nn.Module, inputs: Inputs, labels: Tensor) -> Iterator[Tensor]:
    for row in range(len(labels)):
        logits = model(**{name: x[row : row + 1] for name, x in inputs.items()})
        yield functional.cross_entropy(logits, labels[row : row + 1])


def _with_same_weights(model: nn.Module) -> nn.Module:
    """A copy that a peer may change, and whose parameters share the model's memory."""
    shared = {id(x): nn.Parameter(x.detach(), x.requires_grad) for x in model.parameters()}
    return copy.deepcopy(model, shared)


def plain_loop(model: nn.Module) -> Method:
    """The obvious way, done well: `autograd.grad`, and one fused norm."""
    parameters = [each for each in model.parameters() if each.requires_grad]

    def norm(loss: Tensor) -> Tensor:
        return nn.utils.get_total_norm(torch.autograd.grad(loss, parameters))

    return lambda inputs, labels: torch.stack([*map(norm, _losses(model, inputs, labels))])


def vmap(model: nn.Module) -> Method:
    model = _with_same_weights(model)
    if hasattr(model.network, "set_attn_implementation"):
        # The fused attention kernel has no batching rule on a CPU.
        model.network.set_attn_implementation("eager")
    parameters = {
        name: value.detach() for name, value in model.named_parameters() if value.requires_grad
    }

    def loss(parameters: Inputs, inputs: Inputs, label: Tensor) -> Tensor:
        alone = {name: x[None] for name, x in inputs.items()}
        logits = torch.func.functional_call(model, parameters, (), alone)
        return functional.cross_entropy(logits, label[None])

    def norms(inputs: Inputs, labels: Tensor) -> Tensor:
        gradients = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(parameters, inputs, labels)
        parts = [torch.linalg.vector_norm(x, dim=[*range(1, x.ndim)]) for x in gradients.values()]
        return torch.stack(parts).norm(dim=0)

    return norms


class _EvalBatchNorm(nn.BatchNorm2d):
    """Opacus watches only modules in training mode, where batch norm would mix the examples."""

    def forward(self, input: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)


def _batch_norm_gradients(layer: Any, activations: list[Tensor], gradient: Tensor) -> Any:
    statistics = layer.running_mean, layer.running_var
    normalised = functional.batch_norm(activations[0], *statistics, eps=layer.eps)
    return {layer.weight: (normalised * gradient).sum((2, 3)), layer.bias: gradient.sum((2, 3))}


class _Copy(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        return input.clone()


def _for_opacus(model: nn.Module) -> nn.Module:
    """The same function, in the layers and the layout that Opacus has its own fast rules for."""
    model = _with_same_weights(model).to(memory_format=torch.contiguous_format)
    for parent in list(model.modules()):
        for module in parent.children():
            if isinstance(module, nn.BatchNorm2d):
                module.__class__ = _EvalBatchNorm
            elif isinstance(module, nn.ReLU):
                module.inplace = False
        if isinstance(parent, BasicBlock):  # It adds in place, which Opacus's hooks forbid.
            parent.bn2 = nn.Sequential(parent.bn2, _Copy())
    return model


def opacus(model: nn.Module) -> Method:
    """The first of ghost clipping's two backward passes, which is the one that finds the norms."""
    # Imported here, so that the other methods work without it.
    from opacus.grad_sample import GradSampleModuleFastGradientClipping, register_grad_sampler

    register_grad_sampler(_EvalBatchNorm)(_batch_norm_gradients)
    model = _for_opacus(model)
    watched = GradSampleModuleFastGradientClipping(model, loss_reduction="sum", strict=False)
    for module in model.modules():
        module.training = any(True for _ in module.parameters(recurse=False))

    def norms(inputs: Inputs, labels: Tensor) -> Tensor:
        if (ids := inputs.get("input_ids")) is not None:  # Its rules need each row's own positions.
            positions = torch.arange(ids.shape[1], device=ids.device).repeat(len(ids), 1)
            inputs = {**inputs, "position_ids": positions}
        functional.cross_entropy(watched(**inputs), labels, reduction="sum").backward()
        watched.zero_grad(set_to_none=True)
        return watched.get_norm_sample()

    return norms


def kronfluence(model: nn.Module) -> Method:
    """Self-influence with the `identity` strategy, which is a squared gradient norm.

    It covers only linear layers, so it leaves out a whole model's embedding and norms.
    """
    import kronfluence as library
    from kronfluence.score import self as self_influence
    from kronfluence.utils.state import State

    model = _with_same_weights(model)
    linears = {name: each for name, each in model.named_modules() if isinstance(each, nn.Linear)}
    tracked = [name for name, each in linears.items() if each.weight.requires_grad]

    class Loss(library.Task):
        def compute_train_loss(self, batch: Any, model: nn.Module, sample: bool = False) -> Tensor:
            return functional.cross_entropy(model(**batch[0]), batch[1], reduction="sum")

        compute_measurement = compute_train_loss

        def get_influence_tracked_modules(self) -> list[str]:
            return tracked

    model = library.prepare_model(model, Loss())
    state = State(cpu=next(model.parameters()).is_cpu)
    settings = library.ScoreArguments(), library.FactorArguments(strategy="identity"), None, True
    # It collects garbage once for a dataset, which would here be once for a batch.
    self_influence.release_memory = lambda: None

    def norms(inputs: Inputs, labels: Tensor) -> Tensor:
        batches = DataLoader([(inputs, labels)], batch_size=None)
        compute = self_influence.compute_self_scores_with_loaders
        return compute({}, model, state, Loss(), batches, *settings)["all_modules"].sqrt()

    return norms


def scorer(model: nn.Module, precision: str = "float32") -> Method:
    score = Scorer(model, precision=precision)
    return lambda inputs, labels: score(inputs, labels).gradnorm


def loss_scorer(model: nn.Module) -> Method:
    score = LossScorer(model)
    return lambda inputs, labels: score(inputs, labels).gradnorm  # It has none.


def forward(model: nn.Module) -> Method:
    @torch.no_grad()
    def run(inputs: Inputs, labels: Tensor) -> None:
        model(**inputs)

    return run


class _Kernels(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear:
            input, weight, bias = (None if x is None else x.detach() for x in args)
            return kernels.linear(input, weight, bias)
        if func is torch.conv2d:
            return kernels.convolution(func, *args)
        func = kernels.max_pool2d if func is functional.max_pool2d else func
        return func(*args, **(kwargs or {}))


def tuned_forward(model: nn.Module) -> Method:
    """With those of the scorer's CPU kernels that a forward pass can use too."""

    def run(inputs: Inputs, labels: Tensor) -> None:
        with _Kernels():
            forward(model)(inputs, labels)

    return run


def training_step(model: nn.Module) -> Method:
    """The least that one holds: a forward and a backward pass, with no dropout or optimizer."""

    def run(inputs: Inputs, labels: Tensor) -> None:
        functional.cross_entropy(model(**inputs), labels).backward()
        model.zero_grad()

    return run
