"""Which runs of a user's method came from the same code.

Nobody can know what a Python function will do, since it may read any file. So a revision begins
with each process, and lasts only while the function, all that it refers to and its answers stay
the same.
"""

import dis
import gc
import io
import logging
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType, ModuleType
from typing import Any
from zlib import crc32

import numpy as np
import torch

from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, say
from hard_bench.records.origin import short_hash
from hard_bench.records.runs import ORIGINAL, Run, RunRecord, own_method_key, superseded
from hard_bench.records.workspace import Workspace

_PLAIN = (str, bytes, int, float, complex, type(None))
_LOOK_UPS = ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME")


@dataclass
class Revision:
    """The code of a user's method, as its stored runs name it."""

    workspace: Workspace
    # A hash of the bytecode of the function, and of the user's functions that it calls.
    code: str
    # What runs record: that hash and a random part. Runs of earlier releases have None.
    name: str | None
    is_reused: bool = False
    # Checksums of the method as its last call left it, and of each run's answers.
    state: int = 0
    answers: dict[str, int] = field(default_factory=dict)
    of_this_call: list[RunRecord] = field(default_factory=list)

    @property
    def is_outdated(self) -> bool:
        """Whether the code is known to differ from that of the runs that are reused."""
        return not (self.name or self.code).startswith(self.code)

    def note(self, run: Run) -> None:
        """Begins another revision if a run has come out otherwise than in an earlier call."""
        parts = [part for (_, variant), part in run.predictions.items() if variant == ORIGINAL]
        checksum = crc32(b"".join(part.probabilities.tobytes() for part in parts))
        self.of_this_call.append(run.record)
        if self.answers.setdefault(run.spec.name, checksum) == checksum:
            return
        self.name = _new_name(self.code)
        self.answers[run.spec.name] = checksum
        self.answers = {each.spec.name: self.answers[each.spec.name] for each in self.of_this_call}
        with self.workspace.lock():
            for record in self.of_this_call:
                path = self.workspace.runs_dir / record.spec.name / "run.json"
                record.model_copy(update={"revision": self.name}).write(path)


# This process's revision of each method, by its workspace and its `own_method_key`.
_CURRENT: dict[tuple[Workspace, str], Revision] = {}


@contextmanager
def revision_of(fit: Callable, workspace: Workspace, key: str, reuse: bool) -> Iterator[Revision]:
    """The revision of one call's runs. With `reuse`, it is that of the stored ones."""
    reached, last = _reached(fit), _CURRENT.get((workspace, key))
    if last and last.state != _state(reached):
        last = None
    bytecode = {_described(each) for each in reached if isinstance(each, CodeType)}
    code = last.code if last else short_hash(sorted(bytecode))
    if reuse:
        stored = _stored(workspace, key)
        name = max(stored, key=lambda record: record.date).revision if stored else code
        revision = Revision(workspace, code, name, is_reused=True)
    elif last and not last.is_reused:
        revision = replace(last, of_this_call=[])
    else:
        revision = Revision(workspace, code, _new_name(code))
    try:
        yield revision
    finally:
        # What a method changes as it runs, such as a cache, is no change of the method.
        revision.state = _state(_reached(fit))
        _CURRENT[workspace, key] = revision
    if older := superseded(_stored(workspace, key)):
        say(
            f"Reports and boards leave out {counted(len(older), 'run')} of this method from "
            "earlier calls, which may have had other code."
        )


def _new_name(code: str) -> str:
    return f"{code}-{uuid.uuid4().hex[:16]}"


def _stored(workspace: Workspace, key: str) -> list[RunRecord]:
    records = []
    for path in workspace.runs_dir.glob("[!.]*/run.json"):
        with suppress(HardBenchError):
            records.append(RunRecord.read(path))
    return [r for r in records if own_method_key(r.spec.model, r.spec.settings, r.spec.on) == key]


def _state(reached: list[object]) -> int:
    return hash(tuple(map(_described, reached)))


def _described(value: Any) -> str:
    """A value without the objects that it refers to."""
    if isinstance(value, CodeType):
        constants = [
            sorted(map(repr, each)) if isinstance(each, frozenset) else each
            for each in value.co_consts
            if not isinstance(each, CodeType)
        ]
        return repr((value.co_code, value.co_names, constants))
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.shape} {crc32(value.tobytes()) if value.nbytes < 1 << 28 else id(value)}"
    if isinstance(value, torch.Tensor):
        # Weights may be large, and on a GPU. PyTorch counts the changes to a tensor.
        return f"{id(value)} {0 if value.is_inference() else value._version}"
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, FunctionType | ModuleType | type):
        return value.__name__
    is_opaque = not (isinstance(value, dict | list | tuple | set) or gc.get_referents(value))
    return str(id(value)) if is_opaque else type(value).__name__


def _reached(fit: Callable) -> list[object]:
    """The function and all that it refers to, but for the code and the globals of libraries."""
    found: list[object] = []
    waiting: list[object] = [fit]
    seen: dict[int, object] = {}
    while waiting:
        value = waiting.pop()
        if issubclass(type(value), _PLAIN):
            found.append(value)
        elif id(value) not in seen:
            seen[id(value)] = value
            # A proxy may raise anything when it is asked what it is.
            with suppress(Exception):
                waiting += _referents(value)
                found.append(value)
    return found


def _referents(value: Any) -> list[object]:
    if isinstance(value, FunctionType):
        held: list[object] = [value.__defaults__, value.__kwdefaults__, value.__closure__]
        if _is_library(value.__globals__):
            return held
        return [*held, vars(value), *_used_by(value.__code__, value.__globals__)]
    if isinstance(value, ModuleType):
        members = {} if _is_library(vars(value)) else vars(value)
        return [each for name, each in members.items() if not name.startswith("__")]
    if isinstance(value, type):
        if _is_library(getattr(sys.modules.get(value.__module__), "__dict__", {})):
            return []
        return [*value.__bases__, *vars(value).values()]
    if isinstance(value, dict):
        return [*value, *value.values()]
    # Logging and printing change their objects all the time.
    if isinstance(value, CodeType | torch.Tensor | logging.Logger | io.IOBase):
        return []
    # An object's attributes are listed in another way once its dict has been asked for.
    getattr(value, "__dict__", None)
    return gc.get_referents(value)


def _used_by(code: CodeType, namespace: Mapping[str, Any]) -> Iterator[object]:
    """The code, the globals and modules that it names, and the same for the functions inside it."""
    yield code
    for step in dis.get_instructions(code):
        if step.opname in _LOOK_UPS:
            yield (sys.modules if step.opname == "IMPORT_NAME" else namespace).get(step.argval)
        elif isinstance(step.argval, CodeType):
            yield from _used_by(step.argval, namespace)


def _is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of an installed module, which nobody edits between calls."""
    package = str(namespace.get("__name__")).partition(".")[0]
    is_installed = "-packages" in str(namespace.get("__file__"))
    return is_installed or package in sys.stdlib_module_names or package == "hard_bench"
