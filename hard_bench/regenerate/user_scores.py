"""A user's function of logits and labels, which `--score` names."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

from hard_bench.errors import HardBenchError, first_line
from hard_bench.regenerate.arguments import NamedFunction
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
    # Of its code and the user's modules that this imports. An edit must not be resumed into.
    digest: str

    @property
    def label(self) -> str:
        return f"{self.name}@{self.digest}"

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


def load_function(named: NamedFunction) -> UserScore:
    place, path, attribute = named.place, named.path, named.attribute
    # The file is run anew, and must count the same if this process has run it before.
    known = set(sys.modules) - {path and _module_name(path)}
    try:
        with _importing_from(path.parent if path else Path.cwd()):
            module = _run_file(path) if path else import_module(place)
    except (Exception, SystemExit) as error:  # Whatever the user's code raises.
        raise HardBenchError(
            f"Cannot load {place} ({_described(error)}). "
            "Give --score a function that Python can import, as file.py:name or module:name."
        ) from error
    function = getattr(module, attribute, None)
    if not callable(function):
        raise HardBenchError(f"{place} has no function {attribute!r}. Check the name in --score.")
    digest = hashlib.sha256(attribute.encode())
    imported = [sys.modules[key] for key in sorted(set(sys.modules) - known)]
    for each in (module, function, *filter(_is_the_users, imported)):
        with suppress(TypeError, OSError):
            digest.update(Path(inspect.getfile(each)).read_bytes())
    return UserScore(named.name, function, digest.hexdigest()[:8])


def _is_the_users(module: object) -> bool:
    """Whether it is a file, and neither Python's nor an installed library's."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and not (
        {"site-packages", "dist-packages"} & set(Path(file).parts)
        or Path(file).is_relative_to(sysconfig.get_path("stdlib"))
    )


def _module_name(path: Path) -> str:
    return f"hard_bench_score_{path.stem}"


def _run_file(path: Path) -> ModuleType:
    """Runs a Python file as a module.

    Not an import, which would take a module of the same name, or stale bytecode.
    """
    module = ModuleType(_module_name(path))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
