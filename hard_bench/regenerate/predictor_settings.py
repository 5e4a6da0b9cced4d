"""How a predictor is trained and used, and what its scores record of that."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import JsonValue

from hard_bench.catalog import Task
from hard_bench.kinds import token_limit
from hard_bench.models import is_pretrained, model_label
from hard_bench.records.origin import ScoresOrigin, library_versions, short_hash
from hard_bench.records.recipe import Precision, Recipe
from hard_bench.sources import Source

# Settings are checked before PyTorch is imported, so what needs it is imported on use.
if TYPE_CHECKING:
    from hard_bench.regenerate.user_scores import UserScore

# Settings that leave each seed's predictor as it is.
_NOT_OF_TRAINING = ("exclude", "functions", "scoring_precision", "predictors")


@dataclass(frozen=True)
class PredictorSettings:
    """What the user chose about the predictor.

    None stands for the task's default, which is the paper's.
    """

    model: str | None = None
    pretrained: bool | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    max_length: int | None = None
    exclude: tuple[str, ...] = ()
    seed: int = 0
    # Of training and scoring. With None, training follows the launcher and scoring is exact.
    precision: Precision | None = None
    predictors: int = 1
    functions: tuple["UserScore", ...] = ()
    lora: bool = False

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.predictors)

    @property
    def scoring_precision(self) -> Precision:
        return self.precision or "float32"

    def model_for(self, task: Task) -> str:
        return self.model or task.predictor.model

    def epochs_for(self, task: Task) -> int:
        return task.predictor.epochs if self.epochs is None else self.epochs

    def recipe_for(self, task: Task) -> Recipe:
        from hard_bench.models.adapters import lora_rate
        from hard_bench.training.processes import launcher_precision

        usual = task.predictor.rate_for(self.model_for(task))
        return Recipe(
            epochs=self.epochs_for(task),
            batch_size=self.batch_size or task.predictor.batch_size,
            learning_rate=self.learning_rate or (lora_rate(usual) if self.lora else usual),
            precision=self.precision or launcher_precision() or "float32",
        )


def local_origin(source: Source, settings: PredictorSettings) -> ScoresOrigin:
    """What the scores of this predictor will record of how they were made."""
    from hard_bench.models.adapters import LORA_RANK

    task, model = source.task, settings.model_for(source.task)
    recipe = settings.recipe_for(task)
    described: dict[str, JsonValue] = {
        "pretrained": is_pretrained(model, settings.pretrained),
        **recipe.model_dump(include={"epochs", "batch_size", "learning_rate", "precision"}),
        "max_length": token_limit(task, settings.max_length),
        "exclude": list(settings.exclude),
    }
    if settings.scoring_precision != "float32":
        described["scoring_precision"] = settings.scoring_precision
    if settings.lora:
        described["lora_rank"] = LORA_RANK
    if settings.functions:
        described["functions"] = [function.label for function in settings.functions]
    caveats = []
    if settings.predictors > 1:
        described["predictors"] = settings.predictors
        caveats.append(
            f"Each score is a row's mean rank over {settings.predictors} predictors, from 0 to 1."
        )
    return ScoresOrigin(
        edition="local",
        predictor=model_label(model),
        source_rows=len(source.train),
        source_fingerprint=source.fingerprint,
        order="order verified",
        k=task.k,
        seed=settings.seed,
        caveats=tuple(caveats),
        settings=described,
        versions=library_versions(),
    )


def work_key(origin: ScoresOrigin) -> str:
    """A hash of all that decides the scores, so that other work is never resumed into."""
    return short_hash(origin.model_dump(exclude={"k", "versions", "seed_agreement"}))


def training_key(origin: ScoresOrigin, task: Task) -> str:
    """A hash of all that decides a predictor, so that other scoring can use that one."""
    shape = task.model_dump(include={"labels", "image"})
    return short_hash([work_key(_without(origin, *_NOT_OF_TRAINING)), shape])


def covers(stored: ScoresOrigin, wanted: ScoresOrigin) -> bool:
    """Whether doing the wanted work would only give the stored scores again."""
    return (
        work_key(_without(stored, "functions")) == work_key(_without(wanted, "functions"))
        and _functions(wanted) <= _functions(stored)
        and stored.versions == wanted.versions
    )


def _without(origin: ScoresOrigin, *names: str) -> ScoresOrigin:
    settings = {name: value for name, value in origin.settings.items() if name not in names}
    return origin.model_copy(update={"settings": settings, "caveats": ()})


def _functions(origin: ScoresOrigin) -> set[str]:
    labels = origin.settings.get("functions")
    return set(map(str, labels)) if isinstance(labels, list) else set()
