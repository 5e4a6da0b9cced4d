"""A user's function of logits and labels, which `--score` names."""

import runpy
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import Tensor

from hard_bench.errors import HardBenchError, first_line
from hard_bench.regenerate.settings import score_file, score_name
from hard_bench.scoring.batch import widest_dtype
from hard_bench.scoring.difficulty import LogitScore
from hard_bench.training.batches import sent
from hard_bench.training.memory import is_out_of_memory

_CONTRACT = "It must take logits (rows, classes) and labels (rows,), and give each row one number."


@dataclass(frozen=True)
class UserScore:
    """A user's score function, whose results are checked."""

    name: str
    function: LogitScore

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        try:
            given = self.function(logits.clone(), labels.clone())
            # The type changes first: NumPy gives float64, which not every device can receive.
            dtype = widest_dtype(logits.device)
            values = sent(torch.as_tensor(given).detach().to(dtype), logits.device)
        except Exception as error:  # Whatever the user's code raises.
            if is_out_of_memory(error):
                raise
            raise HardBenchError(
                f"The score {self.name} failed ({_described(error)}). {_CONTRACT}"
            ) from error
        if values.shape != labels.shape:
            raise HardBenchError(
                f"The score {self.name} gave shape {tuple(values.shape)} for {len(labels)} rows. "
                f"{_CONTRACT}"
            )
        return values

    def try_out(self, classes: int, device: torch.device) -> None:
        """Runs it on made-up logits, so that a mistake is not found after hours of training."""
        logits = torch.randn(5, classes, generator=torch.Generator().manual_seed(0)).to(device)
        labels = torch.arange(5, device=device) % classes
        together, alone = self(logits, labels)[-1:], self(logits[-1:], labels[-1:])
        if not torch.allclose(together, alone, rtol=1e-3, atol=1e-5, equal_nan=True):
            raise HardBenchError(
                f"The score {self.name} gives a row another value alone than in a batch. "
                "Compute it from that row's logits and label only."
            )


def load_function(text: str) -> UserScore:
    """Loads the score that is given as file.py:name or module:name."""
    (place, _, attribute), path = text.rpartition(":"), score_file(text)
    sys.path.insert(0, folder := str(path.parent if path else Path.cwd()))
    try:
        # A file is run: an import would take a module of the same name, or stale bytecode.
        module = SimpleNamespace(**runpy.run_path(str(path))) if path else import_module(place)
    except (Exception, SystemExit) as error:  # Whatever the user's code raises.
        raise HardBenchError(
            f"Cannot load {place} ({_described(error)}). "
            "Give --score a function that Python can import, as file.py:name or module:name."
        ) from error
    finally:
        sys.path.remove(folder)
    function = getattr(module, attribute, None)
    if not callable(function):
        raise HardBenchError(f"{place} has no function {attribute!r}. Check the name in --score.")
    return UserScore(score_name(text), function)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
