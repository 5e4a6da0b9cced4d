"""Putting a workspace's tasks on the Hub, in one commit."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import (
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    RepoFile,
    constants,
    get_token,
)
from huggingface_hub.errors import HfHubHTTPError

from hard_bench.errors import HardBenchError, first_line
from hard_bench.hub.card import configs, render_card
from hard_bench.hub.remote import require_repo_id
from hard_bench.progress import say
from hard_bench.records.files import git_blob_id, sha256_of
from hard_bench.records.splits import TaskRecord
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace

_CARD = "README.md"
_AGAIN = "Nothing was committed; run the command again."


@dataclass(frozen=True)
class Published:
    """What `publish` did, or would do in a dry run."""

    url: str
    # The size of each file that belongs to the tasks, by its path in the repository.
    files: dict[str, int]
    uploaded: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()


def publish(
    workspace: Workspace,
    repo: str,
    tasks: Sequence[str],
    *,
    private: bool = False,
    dry_run: bool = False,
) -> Published:
    """Uploads the tasks' records, public files and card to a dataset repository.

    Tasks that only the Hub has stay there, and stay on its card.
    """
    require_repo_id(repo)
    with workspace.lock():
        records = [record for name in tasks if (record := workspace.record(name))]
        files = _public_files(workspace, records)
    for record in records:
        rounds = f", rounds of version {record.rounds.version}" if record.rounds else ""
        say(f"{record.task.name}: {record.edition} edition, k={record.splits['loss'].k}{rounds}")
    url = f"{constants.ENDPOINT}/datasets/{repo}"
    if dry_run:
        files[_CARD] = render_card(records, repo).encode()
        return Published(url, _sizes(files))
    if get_token() is None:
        raise HardBenchError(
            "Publishing needs a Hub token with write access. Run `hf auth login`, or set HF_TOKEN."
        )
    try:
        return _commit(HfApi(), repo, url, records, files, private)
    except HardBenchError:
        raise
    except Exception as error:  # The client's errors share no base class.
        raise HardBenchError(_explain(error, repo)) from error


def _public_files(workspace: Workspace, records: Sequence[TaskRecord]) -> dict[str, bytes]:
    """The content of each file to publish, by its path in the repository.

    Only what the records name is read, so that nothing else in the workspace can slip out.
    """
    files = {}
    for record in records:
        name = record.task.name
        files[f"splits/{name}.json"] = workspace.record_path(name).read_bytes()
        for splits in configs(record, public=True).values():
            for file in splits.values():
                path = workspace.path_of(file)
                if not path.is_file() or sha256_of(path) != file.sha256:
                    raise HardBenchError(
                        f"{path} is missing or has changed since it was built. "
                        f"Rebuild it with: hard-bench build {name}"
                    )
                files[file.path] = path.read_bytes()
    return files


def _commit(
    api: HfApi,
    repo: str,
    url: str,
    records: Sequence[TaskRecord],
    files: dict[str, bytes],
    private: bool,
) -> Published:
    api.create_repo(repo, repo_type="dataset", private=private or None, exist_ok=True)
    info = api.dataset_info(repo)
    if private and not info.private:
        raise HardBenchError(
            f"{repo} exists and is public, so nothing was uploaded. "
            "Make it private in its settings, or leave out --private."
        )
    tree = api.list_repo_tree(repo, repo_type="dataset", revision=info.sha, recursive=True)
    remote = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
    theirs = _their_records(api, repo, info.sha, list(remote))
    names = {record.task.name for record in records}
    kept = [record for record in theirs if record.task.name not in names]
    everything = sorted([*records, *kept], key=lambda record: record.task.name)
    files = {**files, _CARD: render_card(everything, repo).encode()}

    uploads = tuple(path for path in files if not _is_same(remote.get(path), files[path]))
    replaced = [record for record in theirs if record.task.name in names]
    old = {file.path for record in replaced for file in record.files()}
    outdated = tuple(path for path in remote if path in old and path not in files)
    if uploads or outdated:
        api.create_commit(
            repo,
            [CommitOperationAdd(path, files[path]) for path in uploads]
            + [CommitOperationDelete(path) for path in outdated],
            commit_message=f"Publish {', '.join(record.task.name for record in records)}",
            repo_type="dataset",
            # The card was made for this state of the repository.
            parent_commit=info.sha,
        )
    return Published(url, _sizes(files), uploads, outdated)


def _their_records(api: HfApi, repo: str, commit: str | None, paths: list[str]) -> list[TaskRecord]:
    """The records that the repository already holds.

    It refuses a repository that Hard-Bench did not make, or that a newer one did.
    """
    foreign = HardBenchError(
        f"{repo} holds another dataset, so it is left alone. Choose a new OWNER/NAME."
    )
    records = []
    for path in filter(re.compile(r"splits/[^/]+\.json").fullmatch, paths):
        copy = Path(api.hf_hub_download(repo, path, repo_type="dataset", revision=commit))
        try:
            records.append(TaskRecord.parse(copy.read_bytes(), Path(repo) / path))
        except DamagedError as error:
            raise foreign from error
    if not records and set(paths) - {_CARD, ".gitattributes"}:
        raise foreign
    return records


def _is_same(remote: RepoFile | None, content: bytes) -> bool:
    if remote is not None and remote.lfs:
        return remote.lfs.sha256 == hashlib.sha256(content).hexdigest()
    return remote is not None and remote.blob_id == git_blob_id(content)


def _sizes(files: dict[str, bytes]) -> dict[str, int]:
    return {path: len(files[path]) for path in sorted(files)}


def _explain(error: Exception, repo: str) -> str:
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
    cause = getattr(error, "server_message", None) or first_line(error)
    if status == 401:
        return "The Hub did not accept the token. Run `hf auth login`, or correct HF_TOKEN."
    if status in (403, 404):
        return (
            f"The Hub refused to write to {repo} ({status}: {cause}). Unless that names another "
            f"cause, such as a quota, use a token with write access to {repo.partition('/')[0]}, "
            "or choose another OWNER."
        )
    if status == 412:
        return f"Someone else changed {repo} meanwhile. {_AGAIN}"
    return f"The upload to {repo} failed ({cause}). It is safe to run the command again."
