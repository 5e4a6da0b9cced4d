"""Which runs of a user's method count as coming from the same code.

Nobody can know what a Python function calls or reads, so each call of `experiment` begins a new
revision. The one exception is a script that goes on to further tasks with the same function.
"""

import inspect
import traceback
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import CodeType

from hard_bench.errors import HardBenchError
from hard_bench.records.runs import RunRecord, own_method_key
from hard_bench.records.workspace import Workspace


@dataclass
class _Revision:
    """The calls of one script, whose runs count together."""

    script: CodeType | None
    function: object
    tasks: set[str] = field(default_factory=set)
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


# This process's latest revision of each method, by its workspace and its `own_method_key`.
_CURRENT: dict[tuple[Workspace, str], _Revision] = {}


def revision_of(
    fit: Callable, workspace: Workspace, key: str, tasks: Collection[str], reuse: bool
) -> str | None:
    """The revision of one call's runs. With `reuse`, it is that of the newest stored run."""
    script, function, last = _running_script(), _code_of(fit), _CURRENT.get((workspace, key))
    is_same_code = last and last.script is script and last.function == function
    if not (last and is_same_code and (reuse or last.tasks.isdisjoint(tasks))):
        last = _CURRENT[workspace, key] = _Revision(script, function)
    last.tasks.update(tasks)
    if not reuse:
        return last.name
    stored = stored_records(workspace, key)
    return max(stored, key=lambda record: record.date).revision if stored else None


def stored_records(workspace: Workspace, key: str) -> list[RunRecord]:
    """The records of one method's runs, of any revision."""
    records = []
    for path in workspace.runs_dir.glob("[!.]*/run.json"):
        with suppress(HardBenchError):
            records.append(RunRecord.read(path))
    return [r for r in records if own_method_key(r.spec.model, r.spec.settings, r.spec.on) == key]


def _running_script() -> CodeType | None:
    """The top-level code that made this call. A notebook has other code for each statement."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(inspect.currentframe()))
    # Python optimises the code of functions only.
    return next((code for code in codes if not code.co_flags & inspect.CO_OPTIMIZED), None)


def _code_of(fit: Callable) -> object:
    """The function without the values that are bound to it, which may differ from task to task."""
    function = fit.func if isinstance(fit, partial) else fit
    return getattr(function, "__code__", type(function))
