"""What a model's name stands for, and its identity, found without loading it or PyTorch."""

import hashlib
import json
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, UnavailableError, explained
from hard_bench.kinds import KINDS, kind_of
from hard_bench.models.presets import PRESETS, Library
from hard_bench.records.files import sha256_of
from hard_bench.records.origin import short_hash

# These mark a folder as one of our own networks, and as an adapter.
CONFIG_FILE = "convnet.json"
ADAPTER_CONFIG = "adapter_config.json"
# What training and evaluating leave in a model's folder, and no loader reads.
_BY_PRODUCTS = (
    ".*",
    "__pycache__",
    "checkpoint-[0-9]*",
    "hard-bench",
    "wandb",
    "*.log",
    "events.out.tfevents.*",
    "*_????-??-??T*.json*",
)
_LARGE_FILE_BYTES = 1 << 26


@dataclass(frozen=True)
class Checkpoint:
    """A model as it was when `locate` found it. Loading it gives those weights, or an error."""

    # As the user wrote it.
    name: str
    library: Library
    # What the library is given: an absolute path, a Hub id or an architecture.
    path: str
    # `commit:…` on the Hub, `files:…` for a folder or an adapter, and `built-in:…` otherwise.
    identity: str
    commit: str | None = None
    # The model that an adapter changes.
    base: "Checkpoint | None" = None

    @property
    def folder(self) -> Path | None:
        return Path(self.path) if Path(self.path).is_absolute() else None

    @property
    def label(self) -> str:
        """The short name for readers. It does not decide whether two models are the same."""
        return model_label(self.name)

    @property
    def where(self) -> dict[str, Any]:
        """The options that hold `from_pretrained` to this checkpoint."""
        return {"revision": self.commit} if self.commit else {"local_files_only": True}

    def is_same(self, label: str, identity: str | None) -> bool:
        """Whether a record with this label and identity is known to be of this model.

        Earlier releases stored only the label. That is enough for a built-in network, and for a
        folder whose label hashes every file, but not for a Hub model or an adapter.
        """
        if identity is not None:
            # A preset may be another network than the checkpoint whose weights it takes.
            is_preset = label in PRESETS or self.name in PRESETS
            return identity == self.identity and (label == self.name or not is_preset)
        if self.commit or self.base:
            return False
        is_flat = not self.folder or all(f.parent == self.folder for f in _files(self.folder))
        return is_flat and label == self.label


def locate(
    name: str,
    task: Task | None = None,
    pretrained: bool | None = None,
    revision: str | None = None,
) -> Checkpoint:
    """Finds the model that a preset, a folder, a timm name or a Hub id stands for now.

    The Hub is asked for its commit, or its cache when there is no network. Only a task with images
    takes timm's names, and only those that are not a full Hub id need timm, and so PyTorch.
    """
    with loading(name, task):
        if preset := PRESETS.get(name):
            if preset.loader == "convnet":
                return Checkpoint(name, "convnet", name, f"built-in:{name}")
            if preset.loader == "timm":
                return _in_timm(name, f"timm/{preset.checkpoint}", is_pretrained(name, pretrained))
            return _on_hub(name, "transformers", preset.checkpoint, revision)
        if task and "timm" in kind_of(task).libraries and not model_folder(name):
            if name.startswith(("hf-hub:", "hf_hub:")):
                repository, _, wanted = name.partition(":")[2].partition("@")
                return _on_hub(name, "timm", repository, wanted or None)
            if name.startswith("timm/") or ("/" not in name and _timm_knows(name)):
                return _in_timm(name, name, is_pretrained(name, pretrained))
        return locate_path(name, revision, task)


def locate_path(name: str, revision: str | None = None, task: Task | None = None) -> Checkpoint:
    """Finds a folder or a Hub id as Transformers would, to which a preset's name means nothing."""
    with loading(name, task):
        folder = model_folder(name)
        return _in_folder(name, folder) if folder else _on_hub(name, "transformers", name, revision)


def loading(name: str, task: Task | None) -> AbstractContextManager[None]:
    """Turns whatever a model's library or its download raises in the block into one message."""
    presets = f", or a preset: {_presets_for(task)}" if task else ""
    fix = f"Check the name and the network, or give a folder that holds the model{presets}."
    return explained(f"Cannot load the model {name}", fix, UnavailableError)


def require_unchanged(checkpoint: Checkpoint) -> None:
    """Refuses a folder that was written to since it was located."""
    if checkpoint.base:
        require_unchanged(checkpoint.base)
    folder = checkpoint.folder
    if folder and _hash_of(folder, checkpoint.base) != checkpoint.identity:
        raise HardBenchError(
            f"{checkpoint.name} has changed since this command began. Run the command again."
        )


def _on_hub(name: str, library: Library, repository: str, revision: str | None) -> Checkpoint:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    # The client keeps each file in a folder that is named after its commit.
    try:
        commit = Path(hf_hub_download(repository, "config.json", revision=revision)).parent.name
    except EntryNotFoundError:
        with suppress(EntryNotFoundError):
            config = Path(hf_hub_download(repository, ADAPTER_CONFIG, revision=revision))
            commit, base = config.parent.name, _base_of(name, config)
            identity = "files:" + short_hash([commit, base and base.identity])
            return Checkpoint(name, library, repository, identity, commit, base)
        raise
    return Checkpoint(name, library, repository, f"commit:{commit}", commit)


def _timm_knows(name: str) -> bool:
    import timm

    return timm.is_model(name)


def _in_timm(name: str, model: str, pretrained: bool) -> Checkpoint:
    architecture = model.removeprefix("timm/")
    if not pretrained:
        return Checkpoint(name, "timm", architecture, f"built-in:{architecture}")
    if not (model.startswith("timm/") and "." in model):
        import timm

        weights = timm.get_pretrained_cfg(architecture, allow_unregistered=False)
        architecture = f"{architecture.partition('.')[0]}.{weights.tag}".removesuffix(".None")
        if weights.hf_hub_id != f"timm/{architecture}":
            # These few weights lie elsewhere than in timm's own repositories.
            source = weights.hf_hub_id or weights.url
            return Checkpoint(name, "timm", architecture, f"built-in:{architecture} {source}")
    return _on_hub(name, "timm", f"timm/{architecture}", None)


def _in_folder(name: str, folder: Path) -> Checkpoint:
    library: Library = "transformers"
    base = None
    if (folder / CONFIG_FILE).is_file():
        library = "convnet"
    elif (folder / ADAPTER_CONFIG).is_file():
        base = _base_of(name, folder / ADAPTER_CONFIG)
    elif (folder / "config.json").is_file():
        config = json.loads((folder / "config.json").read_bytes())
        if "architecture" in config and "model_type" not in config:
            library = "timm"
    return Checkpoint(name, library, str(folder), _hash_of(folder, base), base=base)


def _base_of(name: str, adapter_config: Path) -> Checkpoint | None:
    config = json.loads(adapter_config.read_bytes())
    base = config.get("base_model_name_or_path")
    if not base or model_folder(base) == adapter_config.parent:
        return None
    try:
        return locate_path(base, config.get("revision"))
    except UnavailableError as error:
        raise UnavailableError(
            f"{name} holds an adapter for {base}, which cannot be loaded. Check the network, "
            f"or correct base_model_name_or_path in its {ADAPTER_CONFIG}."
        ) from error


def _hash_of(folder: Path, base: Checkpoint | None) -> str:
    files = {path.relative_to(folder).as_posix(): _digest(path) for path in _files(folder)}
    return "files:" + short_hash([files, base and base.identity])


def _files(folder: Path) -> list[Path]:
    def kept(names: list[str]) -> list[str]:
        return [name for name in names if not any(fnmatch(name, other) for other in _BY_PRODUCTS)]

    found: list[Path] = []
    for parent, folders, files in os.walk(folder):
        folders[:] = kept(folders)
        found += [Path(parent, name) for name in kept(files)]
    return [path for path in found if path.is_file()]


def _digest(path: Path) -> str:
    """A file's hash. A large file is read again only once it has been written to."""
    status = path.stat()
    if status.st_size < _LARGE_FILE_BYTES:
        return sha256_of(path)
    return _remembered_digest(path, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _remembered_digest(path: Path, version: tuple[int, ...]) -> str:
    return sha256_of(path)


def require_model(name: str, task: Task) -> None:
    """The checks that cost nothing, so that a long job can make them all before it starts."""
    if preset := PRESETS.get(name):
        if not _suits(name, task):
            reads, has = KINDS[preset.modality].plural, kind_of(task).plural
            verb = "reads" if kind_of(task).has_classes else "classifies"
            raise HardBenchError(
                f"{name} {verb} {reads}, but {task.name} has {has}. "
                f"Choose another model, such as: {_presets_for(task)}."
            )
        if preset.loader == "transformers" and model_folder(preset.checkpoint):
            raise HardBenchError(
                f"Transformers would take the folder {preset.checkpoint} for the preset {name}. "
                f"Write ./{preset.checkpoint} for the folder, or run from elsewhere for the preset."
            )
    elif folder := model_folder(name):
        if not any(
            (folder / file).is_file() for file in ("config.json", CONFIG_FILE, ADAPTER_CONFIG)
        ):
            raise HardBenchError(
                f"{folder} holds no config.json, so it is no model. "
                "Give the folder that `save_pretrained` or Hard-Bench wrote."
            )
    elif name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise HardBenchError(f"There is no folder {name}. Check the path.")


def require_pretrained(
    name: str, task: Task, chosen: bool | None, method: str, flag: str | None = None
) -> None:
    """Refuses untrained weights for a method that would keep them as they are."""
    if not is_pretrained(name, chosen):
        usable = [n for n, p in PRESETS.items() if p.pretrained and _suits(n, task)]
        fix = f"Choose one such as {usable[0]}" if chosen is None else "Leave out --no-pretrained"
        flag = flag or f"--method {method}"
        raise HardBenchError(
            f"{flag} needs a pretrained model, and {name} starts untrained. {fix}."
        )


def is_pretrained(name: str, chosen: bool | None) -> bool:
    if chosen is not None:
        return chosen
    return PRESETS[name].pretrained if name in PRESETS else True


def model_label(name: str) -> str:
    """The short name for readers. A folder's is its own name and a hash, never its path."""
    folder = None if name in PRESETS else model_folder(name)
    if folder is None:
        return name
    hashes = "".join(_digest(path) for path in sorted(folder.iterdir()) if path.is_file())
    return f"{folder.name}@{hashlib.sha256(hashes.encode()).hexdigest()[:8]}"


def _presets_for(task: Task) -> str:
    return ", ".join(name for name in PRESETS if _suits(name, task))


def _suits(preset: str, task: Task) -> bool:
    if kind_of(task).has_classes:
        return PRESETS[preset].modality == task.modality
    return PRESETS[preset].is_causal


def model_folder(name: str) -> Path | None:
    path = Path(name).expanduser()
    return path.resolve() if name and path.is_dir() else None
