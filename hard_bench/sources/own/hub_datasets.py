"""What `datasets` opens: a Hub dataset at its current commit, or a folder that it saved."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import datasets
from datasets import Dataset
from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError

from hard_bench.errors import HardBenchError, UnavailableError, first_line
from hard_bench.records.tables import as_table
from hard_bench.sources.files import FileTable
from hard_bench.sources.files.arrow import table_from_arrow
from hard_bench.sources.files.table import listed, require_size
from hard_bench.sources.locations import mirror


@dataclass(frozen=True)
class HubDataset:
    """A Hub dataset's splits, downloaded at one commit."""

    # None for a copy in the mirror.
    commit: str | None
    licence: str | None
    splits: dict[str, Dataset]


def table_of(rows: Dataset, path: Path, image_root: Path) -> FileTable:
    """One split as a table. `path` names it in messages."""
    require_size(rows.data.nbytes, str(path))
    table = as_table(rows).replace_schema_metadata(rows.features.arrow_schema.metadata)
    return table_from_arrow(table, path, image_root)


def saved_splits(folder: Path) -> dict[str, Dataset]:
    """The splits in a folder that `save_to_disk` wrote. Any other folder has none."""
    is_one = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    if not (is_one or (folder / "dataset_dict.json").is_file()):
        return {}
    try:
        saved = datasets.load_from_disk(str(folder.resolve()))
    except Exception as error:  # A damaged folder fails in JSON, Arrow or `datasets` itself.
        raise HardBenchError(
            f"{folder} cannot be read as a saved dataset ({first_line(error)}). Save it again."
        ) from error
    return {"train": saved} if isinstance(saved, Dataset) else {str(k): saved[k] for k in saved}


def open_hub_dataset(repo: str, subset: str | None) -> HubDataset:
    if (root := mirror()) and (root / "hub" / repo).is_dir():
        return _from_mirror(root / "hub" / repo, subset)
    try:
        info = HfApi().dataset_info(repo)
        builder = _builder(repo, subset, info.sha)
        if builder.name == "csv":
            # Or pandas would take the words NA, None and null for empty cells.
            builder = _builder(repo, subset, info.sha, keep_default_na=False, na_values=[""])
        if stated := (builder.info.splits or {}).get("train"):
            require_size(stated.num_bytes, f"{repo}'s train split")
        builder.download_and_prepare()
        splits = {str(name): rows for name, rows in builder.as_dataset().items()}
    except HardBenchError:
        raise
    except RepositoryNotFoundError as error:
        raise UnavailableError(
            f"There is no file or folder {repo}, and the Hub shows no dataset of that name. "
            "Check it. For a private or gated one, get access and run `hf auth login`."
        ) from error
    except Exception as error:  # The client's errors share no base class.
        raise UnavailableError(
            f"There is no file or folder {repo}, and it cannot be read from the Hub "
            f"({first_line(error)}). Check the path, or connect to the network and try again."
        ) from error
    licence = info.card_data.get("license") if info.card_data else None
    licence = ", ".join(licence) if isinstance(licence, list) else licence
    return HubDataset(info.sha or "main", licence, splits)


def _from_mirror(folder: Path, subset: str | None) -> HubDataset:
    # The usual cache goes by a folder's name and card, and would miss a change of rows.
    with tempfile.TemporaryDirectory() as cache:
        try:
            builder = _builder(str(folder), subset, None, cache_dir=cache)
            builder.download_and_prepare()
            splits = builder.as_dataset(in_memory=True)
        except HardBenchError:
            raise
        except Exception as error:  # A damaged folder fails in YAML, Arrow or `datasets` itself.
            raise HardBenchError(
                f"{folder} cannot be read as a dataset ({first_line(error)}). Copy it again."
            ) from error
    return HubDataset(None, None, {str(name): rows for name, rows in splits.items()})


def _builder(
    repo: str, subset: str | None, commit: str | None, **options: object
) -> datasets.DatasetBuilder:
    try:
        return datasets.load_dataset_builder(repo, subset, revision=commit, **options)
    except ValueError as error:
        subsets = datasets.get_dataset_config_names(repo, revision=commit)
        if subset in subsets or (subset is None and len(subsets) < 2):
            raise
        fault = f"has no subset {subset}" if subset else "has several subsets"
        raise HardBenchError(
            f"{repo} {fault}. Choose one of {listed(subsets, 40)}, for example: "
            f"--subset {subsets[0]}"
        ) from error
