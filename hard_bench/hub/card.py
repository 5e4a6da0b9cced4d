"""The dataset card. Its front matter is what makes a folder loadable."""

import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import yaml

from hard_bench.catalog import SCORES, TABLES
from hard_bench.kinds import kind_of
from hard_bench.records.judgements import describe_judge
from hard_bench.records.splits import StoredFile, TaskRecord
from hard_bench.records.workspace import FOLDER_NAME
from hard_bench.selection.per_label import chance_overlap, overlap

_MOST_LABELS_LISTED = 10


def configs(record: TaskRecord, *, public: bool = False) -> dict[str, dict[str, StoredFile]]:
    """A task's configs, each with the file of each split. The authors' scores are never public."""
    name = record.task.name
    tests = {split: test.file for split, test in record.tests.items()}
    splits = record.train_splits.items()
    found = {f"{name}_{by}": {"train": split.file, **tests} for by, split in splits}
    if not (public and record.edition == "paper"):
        found[f"{name}_scores"] = {"train": record.scores_file}
    if record.verdicts_file:
        found[f"{name}_verdicts"] = {"train": record.verdicts_file}
    return found


def describe_config(record: TaskRecord, config: str) -> str:
    """What a loaded config's `info.description` says: its edition, its k and its fingerprint."""
    ending, origin = config.removeprefix(f"{record.task.name}_"), f"{record.edition} edition"
    if ending in TABLES:
        mark = record.scores_fingerprint if ending == "scores" else record.verdicts_fingerprint
        return f"{config}, {origin}, fingerprint {mark}"
    if record.rounds and ending in record.rounds.splits:
        origin = f"version {record.rounds.version}"
    split = record.train_splits[ending]
    return f"{config}, {origin}, k={split.k}, fingerprint {split.fingerprint}"


def render_card(records: Sequence[TaskRecord], repo: str | None = None, suffix: str = "") -> str:
    """The card of a workspace, or of its published form at `repo`.

    `suffix` ends each config's description.
    """
    is_public = repo is not None
    front_matter = {
        "pretty_name": "Hard-Bench",
        "license": "other",
        "task_categories": sorted({kind_of(r.task).hub_category for r in records}),
        "tags": ["hard-bench", "low-resource", "arxiv:2303.03840"],
        "configs": [entry for r in records for entry in config_entries(r, is_public)],
        "dataset_info": [
            {"config_name": name, "description": describe_config(record, name) + suffix}
            for record in records
            for name in configs(record, public=is_public)
        ],
    }
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(text=_as_text, per_label=_per_label, judge=describe_judge)
    environment.filters.update(count="{:,}".format, share="{:.1%}".format)
    template = (files("hard_bench.hub") / "card.md.jinja").read_text(encoding="utf-8")
    body = environment.from_string(template).render(
        tasks=[_describe(record) for record in records], repo=repo, path=repo or FOLDER_NAME
    )
    return f"---\n{yaml.safe_dump(front_matter, sort_keys=False)}---\n\n{body}"


def config_entries(record: TaskRecord, public: bool = False) -> list[dict[str, Any]]:
    """A task's configs, as the front matter lists them."""
    return [
        {
            "config_name": name,
            "data_files": [{"split": key, "path": file.path} for key, file in splits.items()],
        }
        for name, splits in configs(record, public=public).items()
    ]


def _describe(record: TaskRecord) -> dict[str, Any]:
    loss, gradnorm = (record.splits[score] for score in SCORES)
    reviews = [split.review for split in record.splits.values() if split.review]
    return {
        "record": record,
        "kind": kind_of(record.task),
        "checked": any(each.kind == "person" for review in reviews for each in review.reviewers),
        "overlap": overlap(loss.rows, gradnorm.rows),
        "chance": chance_overlap(record.source_label_counts, record.k),
    }


def _per_label(counts: Sequence[int], names: Sequence[str]) -> str:
    if not names:
        return "no shared labels"
    if len(names) <= _MOST_LABELS_LISTED:
        return ", ".join(f"{name} {count:,}" for name, count in zip(names, counts, strict=True))
    spread = f"{min(counts):,}" + (f" to {max(counts):,}" if max(counts) > min(counts) else "")
    return f"{spread} for each of {len(names):,} labels"


def _as_text(value: object) -> str:
    """Keeps a name or a label from being read as Markdown or HTML."""
    special = r"[\\`*\[\]<>|&#$~]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(str(value).split()))
