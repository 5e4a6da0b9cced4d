"""`hard-bench profile`, from start to end."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path

from hard_bench.errors import HardBenchError, warn
from hard_bench.models.names import model_folder
from hard_bench.profiling.diagnostics.sets import DiagnosticSet, Item
from hard_bench.profiling.impact import is_above_chance
from hard_bench.profiling.language_model import (
    Encoded,
    items_fingerprint,
    load_model,
    model_fingerprint,
    one_bar,
    require_model,
    right_probabilities,
)
from hard_bench.profiling.masks import NO_MASK, Masks, Rankings, WeightMask, overlaps
from hard_bench.profiling.questions import Asking, Questions, find_tasks
from hard_bench.profiling.weights import Weights
from hard_bench.progress import say
from hard_bench.records.origin import library_versions, short_hash
from hard_bench.records.profiles import (
    Ability,
    HeldOutRows,
    Profile,
    ProfileSpec,
    Rows,
    TaskRows,
    pooled,
    profiles_dir,
    store_profile,
    stored_tasks,
)
from hard_bench.records.workspace import Workspace
from hard_bench.training.precision import without_cudnn_attention

PAPER_PERCENT = 1.024


@dataclass(frozen=True)
class ProfileRequest:
    """The flags of `hard-bench profile`."""

    model: str
    tasks: Sequence[str]
    sets: Sequence[DiagnosticSet]
    asking: Asking
    # Of all the model's parameters.
    percent: float = PAPER_PERCENT
    spare_shared: bool = False
    random_masks: int = 3
    weights: str | None = None
    model_args: str = ""
    precision: str | None = None
    batch_size: int = 8
    include_path: Path | None = None


@without_cudnn_attention()
def profile(workspace: Workspace, request: ProfileRequest) -> Profile:
    """Profiles a model on the tasks that were asked for, and stores and returns the result.

    The stored record also keeps the tasks of earlier runs.
    """
    _require_sound(request)
    with workspace.lock("profiles"):
        pass  # A folder that cannot be a workspace is refused before the work, not after it.
    found, members = find_tasks(
        workspace, request.tasks, request.include_path, request.model, request.asking.seed
    )
    rankings, spec = _prepare(workspace, request)
    stored_tasks(workspace, spec)  # A damaged record is refused now, too.
    tasks = [Questions(name, task, request.asking) for name, task in found.items()]
    for questions in tasks:
        questions.require_room(rankings.lm)
    # Unmasked runs come first: they show early whether the hours that follow can tell anything.
    for questions in tasks:
        _tell_original(rankings, questions)

    masks = rankings.masks(request.sets, spec.spares_shared, spec.random_masks, spec.seed)
    rows, held_out = {}, {}
    runs = len(masks.most) + len(masks.least) + len(masks.random)
    for questions in tasks:
        say(f"Running {questions.name} under {runs} masks")
        rows[questions.name] = _task_rows(rankings, questions, masks)
    for each in (each for each in request.sets if each.held_out):
        say(f"Checking the masks on held-out items of {each.ability}")
        held_out[each.ability] = _held_out_rows(rankings, each.held_out, masks)
    groups = [pooled(name, [rows[n] for n in names]) for name, names in members.items()]
    result = Profile(
        spec=spec,
        date=datetime.now(UTC),
        versions={**library_versions(), "lm-eval": version("lm-eval")},
        overlap=overlaps([mask.positions for mask in masks.most.values()], spec.candidates),
        held_out=held_out,
        tasks=(*groups, *rows.values()),
    )
    store_profile(workspace, result)
    return result


def _require_sound(request: ProfileRequest) -> None:
    require_model(request.model, request.model_args)
    if request.spare_shared and len(request.sets) < 2:
        raise HardBenchError("--spare-shared compares abilities. Give it two or more.")
    try:
        re.compile(request.weights or "")
    except re.error as error:
        raise HardBenchError(
            f"--weights takes a regular expression, and {request.weights!r} is none ({error}). "
            "For example: --weights 'mlp|ffn'"
        ) from error


def _prepare(workspace: Workspace, request: ProfileRequest) -> tuple[Rankings, ProfileSpec]:
    lm = load_model(request.model, request.model_args, request.precision, request.batch_size)
    weights = Weights.of(lm.model, request.weights)
    parameters, room = sum(each.numel() for each in lm.model.parameters()), len(weights) // 4
    zeroed = round(parameters * request.percent / 100)
    if not 1 <= zeroed <= room:
        raise HardBenchError(
            f"--percent {request.percent:g} is {zeroed:,} of this model's {parameters:,} "
            "parameters. A mask takes at least one, and at most a quarter of the "
            f"{len(weights):,} that it is chosen from: give from {100 / parameters:.2g} to "
            f"{100 * room / parameters:.2g}."
        )
    for item in (item for each in request.sets for item in (*each.items, *each.held_out)):
        Encoded.of(lm, item)  # A faulty item is refused now, and not hours in.
    folder = model_folder(request.model)
    spec = ProfileSpec(
        model=folder.name if folder else request.model,
        model_fingerprint=model_fingerprint(lm),
        precision=str(lm.model.dtype).removeprefix("torch."),
        parameters=parameters,
        candidates=len(weights),
        candidates_fingerprint=short_hash(weights.names),
        zeroed=zeroed,
        spares_shared=request.spare_shared,
        abilities=tuple(map(_ability, request.sets)),
        random_masks=request.random_masks,
        seed=request.asking.seed,
    )
    say(f"Each mask zeroes {zeroed:,} of {len(weights):,} weights")
    kept = min(round(parameters * PAPER_PERCENT / 100), room)
    cache = profiles_dir(workspace) / "cache" / spec.model_fingerprint
    return Rankings(lm, weights, cache, zeroed, kept), spec


def _ability(each: DiagnosticSet) -> Ability:
    return Ability(
        name=each.ability,
        title=each.title,
        origin=each.origin,
        items=len(each.items),
        held_out=len(each.held_out),
        fingerprint=items_fingerprint([*each.items, *each.held_out]),
    )


def _tell_original(rankings: Rankings, questions: Questions) -> None:
    scores = _task_scores(rankings, questions, NO_MASK)
    mean = sum(scores) / len(scores)
    figure = f"{questions.name}: {questions.metric.title} is {mean:.1%} with no mask"
    if is_above_chance(scores, questions.chance, questions.constant):
        say(figure)
    else:
        warn(
            f"{figure}, which is not clearly above chance. Its impacts will be undefined. "
            "It is safe to stop here, and try more rows, other --shots or another model."
        )


def _task_rows(rankings: Rankings, questions: Questions, masks: Masks) -> TaskRows:
    scores = partial(_task_scores, rankings, questions)
    return TaskRows(
        name=questions.name,
        shots=questions.shots,
        metric=questions.metric.title,
        fingerprint=questions.fingerprint,
        selection=questions.selection,
        chance=questions.chance,
        constant=questions.constant,
        original=scores(NO_MASK),
        most={name: scores(mask) for name, mask in masks.most.items()},
        least={name: scores(mask) for name, mask in masks.least.items()},
        random=tuple(map(scores, masks.random)),
    )


def _task_scores(rankings: Rankings, questions: Questions, mask: WeightMask) -> Rows:
    run = partial(questions.scores, rankings.lm, mask.title, warns=mask is NO_MASK)
    return rankings.scores_under(mask, questions.key(rankings.lm), run)


def _held_out_rows(rankings: Rankings, items: Sequence[Item], masks: Masks) -> HeldOutRows:
    def run(title: str) -> list[float]:
        with one_bar(rankings.lm, title, sum(len(item.choices) for item in items)):
            return right_probabilities(rankings.lm, items)

    def scores(mask: WeightMask) -> Rows:
        return rankings.scores_under(mask, items_fingerprint(items), partial(run, mask.title))

    return HeldOutRows(
        chance=tuple(1 / len(item.choices) for item in items),
        original=scores(NO_MASK),
        masked={name: scores(mask) for name, mask in masks.most.items()},
    )
