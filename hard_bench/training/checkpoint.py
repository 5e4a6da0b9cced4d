"""Saving a training run now and then, and restoring it."""

import time
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from hard_bench.errors import first_line
from hard_bench.records.files import replacing
from hard_bench.records.versioned import DamagedError, Record


class Position(Record):
    """How far training has come."""

    model_config = {"frozen": False}

    step: int = 0
    seconds: float = 0.0
    epoch_losses: tuple[float, ...] = ()
    epoch_results: tuple[dict[str, float], ...] = ()
    # Since the epoch began.
    loss_sum: float = 0.0


class Timer:
    """Tells when it is time to save again."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._started = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._started > self._seconds


def save_checkpoint(
    path: Path,
    model: nn.Module,
    optimizer: Optimizer,
    position: Position,
    watched: Mapping[str, Tensor],
) -> None:
    """Writes the trained weights, the optimizer's state and the position, atomically."""
    # Tied weights appear once here, unlike in `state_dict`.
    trained = [(name, each) for name, each in model.named_parameters() if each.requires_grad]
    tensors = {f"model/{name}": value for name, value in chain(trained, model.named_buffers())}
    tensors |= {f"watched/{name}": value for name, value in watched.items()}
    for name, parameter in trained:
        state = optimizer.state.get(parameter, {})
        tensors |= {f"optimizer/{name}/{key}": value for key, value in state.items()}
    with replacing(path) as draft:
        plain = {name: value.detach().contiguous() for name, value in tensors.items()}
        save_file(plain, draft, {"position": position.model_dump_json()})


@torch.no_grad()
def load_checkpoint(
    path: Path, model: nn.Module, optimizer: Optimizer, watched: Mapping[str, Tensor]
) -> Position:
    """Restores what `save_checkpoint` wrote, in place, and returns the position."""
    own = dict(chain(model.named_parameters(), model.named_buffers()))
    try:
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118 (it is no mapping)
                owner, name, *field = key.split("/")
                value, target = file.get_tensor(key), (watched if owner == "watched" else own)[name]
                if owner != "optimizer":
                    target.copy_(value)
                elif field == ["step"]:
                    optimizer.state[target]["step"] = value.to(target.device, copy=True)
                else:
                    # A fused optimizer needs its state in the parameter's own memory layout.
                    optimizer.state[target][field[0]] = torch.empty_like(target).copy_(value)
            return Position.parse(file.metadata()["position"], path)
    except (SafetensorError, KeyError) as error:
        raise DamagedError(path, f"it cannot be read ({first_line(error)})") from error
