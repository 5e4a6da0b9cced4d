"""What records say about how they were made."""

import hashlib
import json
import platform
from functools import cache
from importlib.metadata import version
from typing import Literal

from pydantic import JsonValue

from hard_bench.catalog.task import Frozen, OmittedIfNone

Edition = Literal["paper", "local"]
# How sure it is that the scores and the source's rows line up.
Order = Literal["order verified", "label order verified", "order unverified", "row order assumed"]
RankedBy = Literal["like-length", "raw"]


class SeedAgreement(Frozen):
    """For each score, the share of rows that two predictors' splits of k have in common."""

    k: int
    overlap: dict[str, float]


class ScoresOrigin(Frozen):
    """The predictor, settings and source rows that a set of scores was made with."""

    edition: Edition
    predictor: str
    # Of the weights that it started from. Earlier releases and the paper edition have none.
    predictor_identity: OmittedIfNone[str | None] = None
    # Of the weights that gave the scores, if they were trained here. With several, the first's.
    trained_identity: OmittedIfNone[str | None] = None
    source_rows: int
    source_fingerprint: str
    order: Order
    # The k that `build` uses when it makes this edition active and is given none.
    k: int
    seed: int
    # The paper edition: the authors' commit, and each score's git blob id there.
    upstream: dict[str, str] = {}
    # What a user of these scores should know.
    caveats: tuple[str, ...] = ()
    # A local edition: how the predictor was trained, and with which libraries.
    settings: dict[str, JsonValue] = {}
    versions: dict[str, str] = {}
    # Where the scores are mean ranks over several predictors. Other records leave the field out.
    seed_agreement: OmittedIfNone[SeedAgreement | None] = None
    # Whether a row competes only with those whose answers are about as long. None ranks as "raw".
    ranking: OmittedIfNone[RankedBy | None] = None


_LIBRARIES = (
    "hard-bench",
    "torch",
    "torchvision",
    "transformers",
    "timm",
    "accelerate",
    "datasets",
)


@cache
def library_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def short_hash(value: object) -> str:
    """A 16-digit hash of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
