"""A published copy of a workspace's tasks: putting it on the Hub, and fetching its files."""

import hashlib
import io
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import (
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    RepoFile,
    constants,
    get_token,
    hf_hub_download,
)
from huggingface_hub.errors import (
    HfHubHTTPError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import parse_ratelimit_headers

from hard_bench.catalog import TASKS
from hard_bench.errors import HardBenchError, UnavailableError, first_line
from hard_bench.hub.folder import configs, name_file, render_card, require_intact, write_parquet
from hard_bench.progress import say
from hard_bench.records.files import git_blob_id
from hard_bench.records.scores import Scores
from hard_bench.records.splits import StoredFile, TaskRecord
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace

_CARD = "README.md"
# Seconds to wait after each "too many requests", unless the Hub says how long.
_WAITS, _LONGEST_WAIT = (2, 10, 30, 60, 120), 600


@dataclass(frozen=True)
class Published:
    """What `publish` did, or would do in a dry run."""

    url: str
    # The size of each file that belongs to the tasks, by its path in the repository.
    files: dict[str, int]
    uploaded: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()


def require_repo_id(repo: str) -> None:
    """Refuses a name that is not a valid OWNER/NAME."""
    part = r"\w(?:[\w.-]{0,94}\w)?"
    if not re.fullmatch(f"{part}/{part}", repo, re.ASCII) or "--" in repo or ".." in repo:
        raise HardBenchError(
            f"{repo!r} is no Hub dataset id. Give OWNER/NAME, for example: my-lab/hard-bench"
        )


def download(repo: str, path: str, revision: str | None) -> Path:
    """A file of a published copy, in the client's cache at snapshots/<commit>/<path>."""
    require_repo_id(repo)
    try:
        return Path(hf_hub_download(repo, path, repo_type="dataset", revision=revision))
    except RepositoryNotFoundError as error:
        raise HardBenchError(
            f"The Hub has no dataset {repo} that you can read. "
            "Check its name, or run `hf auth login` if it is private."
        ) from error
    except RevisionNotFoundError as error:
        message = f"{repo} has no revision {revision}. Give a branch, a tag or a commit."
        raise HardBenchError(message) from error
    except RemoteEntryNotFoundError as error:
        raise HardBenchError(f"{repo} has no {path}. Its card lists its tasks.") from error
    except Exception as error:  # The client's errors share no base class.
        raise UnavailableError(
            f"Cannot download {path} from {repo} ({first_line(error)}). "
            "Check the connection and try again."
        ) from error


def publish(
    workspace: Workspace, repo: str, tasks: Sequence[str], *, public: bool, dry_run: bool
) -> Published:
    """Uploads the tasks' records, files and card to a dataset repository, in one commit.

    Tasks that only the Hub has stay there, and stay on its card.
    """
    require_repo_id(repo)
    files: dict[str, bytes] = {}
    with workspace.lock():
        hidden = [name for name in workspace.task_names() if name not in (*TASKS, *tasks)]
        held = filter(None, map(workspace.record, tasks))
        records = [_pack(workspace, record, hidden, files) for record in held]
    for record in records:
        rounds = f", rounds of version {record.rounds.version}" if record.rounds else ""
        say(f"{record.task.name}: {record.edition} edition, k={record.k}{rounds}")
        if limit := record.origin.settings.get("limit"):
            say(f"  It is a trial with --limit {limit}, and its card says so.")
    files[_CARD] = render_card(records, repo).encode()
    sizes = {path: len(files[path]) for path in sorted(files)}
    published = Published(f"{constants.ENDPOINT}/datasets/{repo}", sizes)
    if dry_run:
        return published
    if get_token() is None:
        raise HardBenchError(
            "Publishing needs a Hub token with write access. Run `hf auth login`, or set HF_TOKEN."
        )
    waits = list(_WAITS)
    while True:
        try:
            uploaded, deleted = _commit(repo, records, files, public)
            return replace(published, uploaded=uploaded, deleted=deleted)
        except HardBenchError:
            raise
        except HfHubHTTPError as error:
            if not (waits and error.response.status_code == 429):
                raise HardBenchError(_explain(error, repo, error.response.status_code)) from error
            _wait(error, waits.pop(0))
        except Exception as error:  # The client's errors share no base class.
            raise HardBenchError(_explain(error, repo)) from error


def _pack(
    workspace: Workspace, record: TaskRecord, hidden: Sequence[str], files: dict[str, bytes]
) -> TaskRecord:
    """Adds a task's files to `files`, with no reviewer's name and none of the `hidden` tasks'.

    It returns the record that lists them. Only what a record names is read, so that nothing else
    in the workspace can slip out.
    """
    name, contents = record.task.name, {}

    def add(stem: str, content: bytes) -> StoredFile:
        contents[file := name_file(name, stem, hashlib.sha256(content).hexdigest())] = content
        return file

    for file in _public_files(record):
        path = workspace.path_of(file)
        require_intact(path, file, f"Rebuild it with: {workspace.command('build', name)}")
        contents[file] = path.read_bytes()
    origin, text = record.origin, record.model_dump_json()
    for other in hidden:
        # A predictor's folder or a judge's file may be named after the data that it came from.
        words = "[ _-]?".join(re.split("[_-]", other))
        label = rf'(?<=[" :])[^" :/]*{words}[^"/@]*(?=@[0-9a-f]{{8}})'
        text = re.sub(label, "private", text, flags=re.IGNORECASE)
    record = TaskRecord.model_validate_json(text)
    if record.origin != origin:
        scores = replace(Scores.read(workspace.path_of(record.scores_file)), origin=record.origin)
        file = add("scores", scores.to_parquet(record.task.labels))
        record = record.model_copy(update={"scores_file": file})
    if record.verdicts_file:
        table = pq.read_table(workspace.path_of(record.verdicts_file))
        numbers = _numbers(table.sort_by("time")["reviewer"].to_pylist())
        reviewers = pa.array([numbers[each] for each in table["reviewer"].to_pylist()])
        at = table.column_names.index("reviewer")
        write_parquet([table.set_column(at, "reviewer", reviewers)], buffer := io.BytesIO())
        file = add("verdicts", buffer.getvalue())
        record = _renamed(record, numbers).model_copy(update={"verdicts_file": file})
    files.update({file.path: contents[file] for file in _public_files(record)})
    files[f"splits/{name}.json"] = f"{record.model_dump_json()}\n".encode()
    return record


def _public_files(record: TaskRecord) -> set[StoredFile]:
    return {file for splits in configs(record, public=True).values() for file in splits.values()}


def _numbers(reviewers: Iterable[str]) -> dict[str, str]:
    return {name: f"reviewer {at}" for at, name in enumerate(dict.fromkeys(reviewers), 1)}


def _renamed(record: TaskRecord, numbers: dict[str, str] | None = None) -> TaskRecord:
    """The record with its reviewers numbered. By default, only if they are not numbered yet."""
    fields = record.model_dump()
    reviews = [split["review"] for split in fields["splits"].values() if split["review"]]
    names = [each["name"] for review in reviews for each in review["reviewers"]]
    if numbers is None and all(re.fullmatch(r"reviewer \d+", name) for name in names):
        return record
    numbers = numbers or _numbers(names)
    for review in reviews:
        renamed = [each | {"name": numbers[each["name"]]} for each in review["reviewers"]]
        review["reviewers"] = sorted(renamed, key=lambda each: int(each["name"].split()[1]))
    return TaskRecord.model_validate(fields)


def _commit(
    repo: str, records: Sequence[TaskRecord], files: dict[str, bytes], public: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the paths that it uploaded, and those that it deleted."""
    api = HfApi()
    api.create_repo(repo, repo_type="dataset", private=not public, exist_ok=True)
    info = api.dataset_info(repo)
    # A repository's visibility is never changed here: its history may hold more than these files.
    if bool(info.private) == public:
        state, flag = ("private", "leave out") if public else ("public", "add")
        raise HardBenchError(
            f"{repo} exists and is {state}, so nothing was uploaded. "
            f"Change that in its settings on the Hub, or {flag} --public."
        )
    tree = api.list_repo_tree(repo, repo_type="dataset", revision=info.sha, recursive=True)
    remote = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
    theirs = _their_records(repo, info.sha, list(remote))
    names = [record.task.name for record in records]
    kept = [_renamed(record) for record in theirs if record.task.name not in names]
    everything = sorted([*records, *kept], key=lambda record: record.task.name)
    files = {**files, _CARD: render_card(everything, repo).encode()}

    uploads = tuple(path for path in files if not _is_same(remote.get(path), files[path]))
    old = {file.path for record in theirs if record.task.name in names for file in record.files()}
    outdated = tuple(path for path in remote if path in old and path not in files)
    if uploads or outdated:
        api.create_commit(
            repo,
            [CommitOperationAdd(path, files[path]) for path in uploads]
            + [CommitOperationDelete(path) for path in outdated],
            commit_message=f"Publish {', '.join(names)}",
            repo_type="dataset",
            # The card was made for this state of the repository.
            parent_commit=info.sha,
        )
    return uploads, outdated


def _their_records(repo: str, commit: str | None, paths: list[str]) -> list[TaskRecord]:
    """The records that the repository already holds.

    It refuses a repository that Hard-Bench did not make, or that a newer one did.
    """
    foreign = HardBenchError(
        f"{repo} holds another dataset, so it is left alone. Choose a new OWNER/NAME."
    )
    records = []
    for path in filter(re.compile(r"splits/[^/]+\.json").fullmatch, paths):
        try:
            content = download(repo, path, commit).read_bytes()
            records.append(TaskRecord.parse(content, Path(repo) / path))
        except DamagedError as error:
            raise foreign from error
    if not records and set(paths) - {_CARD, ".gitattributes"}:
        raise foreign
    return records


def _is_same(remote: RepoFile | None, content: bytes) -> bool:
    if remote is not None and remote.lfs:
        return remote.lfs.sha256 == hashlib.sha256(content).hexdigest()
    return remote is not None and remote.blob_id == git_blob_id(content)


def _wait(error: HfHubHTTPError, seconds: int) -> None:
    headers = error.response.headers
    if (asked := headers.get("Retry-After", "")).isdecimal():
        seconds = int(asked)
    elif (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
        seconds = limit.reset_in_seconds + 1
    seconds = min(seconds, _LONGEST_WAIT)
    say(f"The Hub has had too many requests. Trying again in {seconds} seconds.")
    time.sleep(seconds)


def _explain(error: Exception, repo: str, status: int | None = None) -> str:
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
        cause = "someone else changed it meanwhile"
    return f"The upload to {repo} failed ({cause}). It is safe to run the command again."
