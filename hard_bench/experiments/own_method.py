"""`hard_bench.experiment`: a user's own method, through the same splits, seeds and table."""

import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import ArrayLike, NDArray
from pydantic import JsonValue
from scipy.special import softmax

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, first_line
from hard_bench.experiments.grid import Grid, active_scores, resolve_grid, run_grid
from hard_bench.experiments.results import Commands, Results
from hard_bench.experiments.revisions import revision_of, stored_records
from hard_bench.experiments.runner import EpochTest, Extras, Fitted, Learner, Runner
from hard_bench.experiments.trials import Trial
from hard_bench.kinds import require_classes
from hard_bench.progress import counted, say
from hard_bench.records.runs import (
    DEV,
    OWN_METHOD,
    EvaluatedOn,
    RunSpec,
    own_method_key,
    superseded,
)
from hard_bench.records.tables import numbered
from hard_bench.records.workspace import Workspace
from hard_bench.results.method_table import MethodTable
from hard_bench.seeding import seeded_globally
from hard_bench.splits.tasks import find_tasks, within_reach

if TYPE_CHECKING:
    import pandas as pd

Fit = Callable[..., Callable[[Dataset], ArrayLike]]


class Table:
    """An experiment's result. It prints like `hard-bench train`, and shows itself in a notebook."""

    def __init__(self, results: Results, commands: Commands) -> None:
        self._results = results
        self._methods = MethodTable(results.comparisons, commands.learnable)

    def __repr__(self) -> str:
        return self._results.to_text(self._methods.suggest)

    def _repr_html_(self) -> str:
        return self._methods.to_html()

    def to_dict(self) -> dict[str, Any]:
        """The figures of `hard-bench train --json`."""
        return self._results.to_dict()

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each task, number of shots and split, with its accuracy and its gap."""
        return self._methods.to_pandas()

    def to_latex(self) -> str:
        """A table for booktabs, with each task's random and hard splits side by side."""
        return "\n".join(self._methods.to_latex())


def experiment(
    task: str | Sequence[str],
    fit: Fit,
    *,
    shots: int | Sequence[int] | None = None,
    seeds: int = 3,
    splits: Sequence[str] | None = None,
    samplings: int = 0,
    drop_suspects: bool = False,
    on: EvaluatedOn = "test",
    perturb: bool = False,
    params: Mapping[str, Any] | None = None,
    name: str | None = None,
    reuse: bool = False,
    overwrite: bool = False,
    home: str | Path | None = None,
) -> Table:
    """Fits a method on each task's hard and random splits, and tests it.

    Args:
        task: A task's name, such as `sst2`, a group such as `glue`, or a list of those.
        fit: Takes the training rows as a `datasets.Dataset`, and returns a function. That takes
            test rows without labels, and returns for each a label id, class probabilities or
            logits. If `fit` has a parameter `seed`, it is given the run's. A parameter `dev` is
            given dev rows that the run is not tested on, and `columns` the names of the task's
            inputs, if it has no default.
        shots: Training rows per label, or several such numbers. By default the task's k.
        seeds: Runs per split. Each draws its own random control.
        splits: Ends of config names, such as `loss`, `loss_reviewed` or `round1`, or `easiest`,
            `hardtest` or `full`. By default the task's hard splits, and `random`.
        samplings: Also place the splits among this many random ones.
        drop_suspects: Also fit on each hard split without its suspected mislabels.
        on: `dev` tests on the task's dev set alone, for tuning.
        perturb: Also test on changed rows: typos, dialect, blur and so on.
        params: The method's settings, as plain values. `fit` is given those that it has parameters
            for. Any other is refused as a slip, if a parameter would be left at its default. Runs
            with other settings are stored apart.
        name: Store the runs under this name, for reports and boards. Without it nothing is stored.
            Earlier runs under this name stop counting, since they may have had other code, unless
            this script made them with the same function on other tasks.
        reuse: Keep the runs that are stored under `name`, and fit only the missing ones. You vouch
            that the function and all that it calls and reads are as they were.
        overwrite: Fit again even if `reuse` is true.
        home: The workspace, as in `load`.

    Returns:
        A table that prints like that of `hard-bench train`, and has `to_dict()`, `to_pandas()`
        and `to_latex()`.

    Raises:
        HardBenchError: A task or a split does not exist, or the method's predictions are not
            label ids, probabilities or logits.

    Example:
        >>> import hard_bench
        >>> def always(train, label):
        ...     return lambda test: [label] * len(test)
        >>> table = hard_bench.experiment("sst2", always, params={"label": 1}, shots=2, seeds=2)
        >>> [row["split"] for row in table.to_dict()["splits"]]
        ['random', 'gradnorm', 'loss']
    """
    if not callable(fit):
        raise HardBenchError("`fit` must be a function that takes the training rows.")
    if not isinstance(name, str | None):
        raise HardBenchError(f"`name` must be a text, not {name!r}.")
    if reuse and not name:
        raise HardBenchError('`reuse` needs the name of the stored runs. Pass name="mine" too.')
    names = list(task) if isinstance(task, Iterable) and not isinstance(task, str) else [task]
    if not (names and all(isinstance(each, str) for each in names)):
        raise HardBenchError(f'`task` must be a name, such as "sst2", or a list, not {task!r}.')
    sizes = () if shots is None else tuple(np.atleast_1d(np.array(shots, dtype=object)))
    named = None if splits is None else (splits,) if isinstance(splits, str) else tuple(splits)
    label = name or getattr(fit, "__name__", type(fit).__name__)
    method = _OwnMethod(label, fit, {} if params is None else params)
    grid = Grid(named, sizes, seeds, samplings, drop_suspects, on, "dev" in method.asked)
    workspace, reuse = Workspace.for_library(home), reuse and not overwrite
    tasks, results = within_reach(find_tasks(workspace, names), names), Results()
    for each in tasks:
        require_classes(each, "`experiment`")
    key = own_method_key(label, method.settings, on)
    if name:
        method.revision = revision_of(fit, workspace, key, [each.name for each in tasks], reuse)
    for each in tasks:
        runner = Runner(method, workspace if name else None, Extras(perturb=perturb), reuse=reuse)
        source, scores = active_scores(workspace, each)
        results += run_grid(source, scores, resolve_grid(workspace, source, scores, grid), [runner])
    if name and on != DEV and (older := superseded(stored_records(workspace, key))):
        say(
            f"Reports and boards leave out {counted(len(older), 'run')} of {name} from earlier "
            "calls, which may have had other code. Give all its splits and shots in one call, or "
            "add to the last call's runs with reuse=True."
        )
    return Table(results, Commands(workspace))


class _OwnMethod(Learner):
    """A user's `fit`, and what it is to be called with."""

    def __init__(self, name: str, fit: Fit, params: Mapping[str, Any]) -> None:
        self.name, self.function = name, fit
        self.settings: dict[str, JsonValue] = {"params": _as_json(params)} if params != {} else {}
        every = list(inspect.signature(fit).parameters.values())[1:]
        named = {p.name: p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        takes_any = any(p.kind == p.VAR_KEYWORD for p in every)
        self.arguments = {key: value for key, value in params.items() if takes_any or key in named}
        unfilled = [key for key in named if key not in params]
        required = [key for key in unfilled if named[key].default is inspect.Parameter.empty]
        # What the trial gives it. With a default, `dev` may well be a device.
        self.asked = ({"dev", "columns"} & set(required)) | ({"seed"} & set(unfilled))
        if "dev" in self.asked:
            self.settings["uses_dev"] = True
        if lacking := [key for key in required if key not in self.asked]:
            raise HardBenchError(
                f"`fit` needs a value for `{lacking[0]}`. Pass params={{{lacking[0]!r}: ...}}."
            )
        others = [key for key in unfilled if key not in self.asked]
        if others and (unused := [key for key in params if key not in self.arguments]):
            raise HardBenchError(
                f"`fit` has no parameter `{unused[0]}`. It has: {', '.join(others)}. Correct the "
                "name, or if that setting only names the runs, add the parameter to `fit`."
            )

    def spec(self, trial: Trial) -> RunSpec:
        return trial.spec(OWN_METHOD.name, self.name, self.settings)

    def tests(self, trial: Trial) -> dict[str, Dataset]:
        return {name: numbered(rows, trial.ids(rows)) for name, rows in trial.tests.items()}

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        with seeded_globally(seed), torch.random.fork_rng():
            torch.manual_seed(seed)
            yield

    def fit(self, trial: Trial, checkpoint: Path | None, test: EpochTest | None) -> Fitted:
        task = trial.source.task
        offered: dict[str, Any] = {"seed": trial.seed, "columns": list(task.inputs)}
        if (ids := trial.dev_rows) is not None:
            offered["dev"] = numbered(trial.source.train.select(ids, keep_in_memory=True), ids)
        # The split's own order, from the hardest down, would be a curriculum for an online method.
        train = numbered(trial.train, trial.train_rows).shuffle(trial.seed, keep_in_memory=True)
        given = {key: offered[key] for key in self.asked}
        predict = self.function(train, **self.arguments, **given)
        if not callable(predict):
            raise HardBenchError(
                f"`fit` returned {type(predict).__name__}. Return a function that takes the "
                'test rows, such as: lambda test: model.predict_proba(test["sentence"])'
            )
        hidden = list({"label", task.label_column})
        return Fitted(
            lambda rows: _as_probabilities(predict(rows.remove_columns(hidden)), len(rows), task)
        )


def _as_json(params: Any) -> JsonValue:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(f"it holds a {type(value).__name__}")

    try:
        if not isinstance(params, Mapping):
            raise TypeError(f"it is a {type(params).__name__}")
        return json.loads(json.dumps(dict(params), default=plain, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise HardBenchError(
            f"`params` cannot be stored: {first_line(error)}. Give a dict of texts, finite "
            'numbers, booleans, None and lists of those, such as {"C": 0.1}.'
        ) from error


def _as_probabilities(output: Any, rows: int, task: Task) -> NDArray[np.float64]:
    classes = len(task.labels)
    if hasattr(output, "detach"):
        output = output.detach().cpu().double()
    try:
        values = np.asarray(output, dtype=np.float64)
    except (TypeError, ValueError):
        values, fault = np.empty(0), "something other than numbers"
    else:
        fault = f"an array of shape {values.shape}"
    if values.shape == (rows,):
        if np.isin(values, np.arange(classes)).all():
            return np.eye(classes)[values.astype(np.int64)]
        fault = "numbers that are not label ids"
    if values.shape == (rows, classes):
        if (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.02):
            return values / values.sum(axis=1, keepdims=True)
        # A logit of -inf only rules a label out.
        if np.isfinite(values.max(axis=1)).all():
            return softmax(values, axis=1)
        fault = "NaN or infinite values"
    raise HardBenchError(
        f"The method predicted {fault}. Return {rows} label ids from 0 to {classes - 1}, or "
        f"probabilities or logits of shape ({rows}, {classes})."
    )
