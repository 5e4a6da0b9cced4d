"""Reading a published copy."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import (
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from hard_bench.errors import HardBenchError, UnavailableError, first_line
from hard_bench.records.splits import StoredFile, TaskRecord


def require_repo_id(repo: str) -> None:
    """Refuses a name that is not a valid OWNER/NAME."""
    part = r"\w(?:[\w.-]{0,94}\w)?"
    if not re.fullmatch(f"{part}/{part}", repo, re.ASCII) or "--" in repo or ".." in repo:
        raise HardBenchError(
            f"{repo!r} is no Hub dataset id. Give OWNER/NAME, for example: my-lab/hard-bench"
        )


@dataclass(frozen=True)
class RemoteRepo:
    """A published workspace on the Hub, whose files are downloaded when they are needed."""

    repo: str
    revision: str | None

    def download(self, file: StoredFile) -> Path:
        return self.fetch(file.path)

    def fetch(self, name: str) -> Path:
        try:
            path = hf_hub_download(self.repo, name, repo_type="dataset", revision=self.revision)
        except RepositoryNotFoundError as error:
            raise HardBenchError(
                f"The Hub has no dataset {self.repo} that you can read. "
                "Check its name, or run `hf auth login` if it is private."
            ) from error
        except RevisionNotFoundError as error:
            raise HardBenchError(
                f"{self.repo} has no revision {self.revision}. Give a branch, a tag or a commit."
            ) from error
        except RemoteEntryNotFoundError as error:
            raise HardBenchError(
                f"{self.repo} has no {name}. Its card lists the tasks that it holds."
            ) from error
        except Exception as error:  # The client's errors share no base class.
            raise UnavailableError(
                f"Cannot download {name} from {self.repo} ({first_line(error)}). "
                "Check the connection and try again."
            ) from error
        return Path(path)


def open_remote(repo: str, revision: str | None, task: str) -> tuple[TaskRecord, RemoteRepo]:
    """A task's record, and the repository pinned to the commit that it was read from."""
    require_repo_id(repo)
    remote = RemoteRepo(repo, revision)
    path = remote.fetch(f"splits/{task}.json")
    # The client's cache keeps it at snapshots/<commit>/splits/.
    return TaskRecord.read(path), replace(remote, revision=path.parents[1].name)
