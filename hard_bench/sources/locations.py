"""Where data is looked for, in a mirror or else on the network, and what is said if that fails."""

import math
import os
import ssl
import urllib.request
from contextlib import AbstractContextManager
from pathlib import Path

import certifi
from huggingface_hub import is_offline_mode

from hard_bench.errors import HardBenchError, UnavailableError, explained
from hard_bench.progress import progress

_MEGABYTE = 10**6
_GO_ONLINE = "Connect to the network, or set HARD_BENCH_DATA to a mirror."


def downloading(what: str, fix: str = _GO_ONLINE) -> AbstractContextManager[None]:
    return explained(f"Cannot download {what}", fix, UnavailableError)


def named_folder(variable: str) -> Path | None:
    """The folder that an environment variable names, if it is set."""
    if not (value := os.environ.get(variable)):
        return None
    folder = Path(value).expanduser().absolute()
    if not folder.is_dir():
        raise HardBenchError(f"{variable} names {folder}, which is no folder. Correct or unset it.")
    return folder


def mirror() -> Path | None:
    """The local copy of the sources that HARD_BENCH_DATA names, if any."""
    return named_folder("HARD_BENCH_DATA")


def mirror_files(root: Path, folder: str, split: str) -> list[Path]:
    """A split's `train.parquet` in the mirror, or its shards such as `train-00000-of-00005`."""
    whole = root / folder / f"{split}.parquet"
    files = [whole] if whole.is_file() else sorted(whole.parent.glob(f"{split}-[0-9]*.parquet"))
    if not files:
        raise not_in_mirror(f"{folder}/{split}.parquet")
    return files


def not_in_mirror(name: str) -> UnavailableError:
    return UnavailableError(
        f"The mirror has no {name}. Add it, or unset HARD_BENCH_DATA to download it."
    )


def download(url: str, what: str) -> bytes:
    """The content at `url`. `what` names it in the progress bar and in an error."""
    # The system's certificates and certifi's: python.org's macOS build finds none of its own.
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    with downloading(what):
        if is_offline_mode():
            raise OSError("HF_HUB_OFFLINE is set")
        with urllib.request.urlopen(url, timeout=60, context=context) as response:
            chunks = iter(lambda: response.read(_MEGABYTE), b"")
            total = response.length and math.ceil(response.length / _MEGABYTE)
            return b"".join(progress(what, chunks, total=total, unit="MB"))
