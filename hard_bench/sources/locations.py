"""Where data is looked for: the mirror if one is named, and otherwise the network."""

import os
import ssl
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path

import certifi
from huggingface_hub import is_offline_mode

from hard_bench.errors import HardBenchError, UnavailableError, first_line
from hard_bench.progress import progress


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


def split_files(folder: Path, split: str) -> list[Path]:
    """A split's files: `train.parquet`, or shards such as `train-00000-of-00005.parquet`."""
    whole = folder / f"{split}.parquet"
    return [whole] if whole.is_file() else sorted(folder.glob(f"{split}-[0-9]*.parquet"))


def mirror_files(root: Path, folder: str, split: str) -> Sequence[Path]:
    """A split's Parquet files in the mirror, which must have them."""
    if files := split_files(root / folder, split):
        return files
    raise not_in_mirror(f"{folder}/{split}.parquet")


def not_in_mirror(name: str) -> UnavailableError:
    return UnavailableError(
        f"The mirror has no {name}. Add it, or unset HARD_BENCH_DATA to download it."
    )


def not_downloaded(what: str, cause: BaseException | str) -> UnavailableError:
    reason = cause if isinstance(cause, str) else first_line(cause)
    return UnavailableError(
        f"Cannot download {what} ({reason}). "
        "Connect to the network, or set HARD_BENCH_DATA to a mirror."
    )


def download(url: str, what: str) -> bytes:
    """The content at `url`. `what` names it in the progress bar and in an error."""
    if is_offline_mode():
        raise not_downloaded(what, "HF_HUB_OFFLINE is set")
    # The system's certificates and certifi's: python.org's macOS build finds none of its own.
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    try:
        with (
            urllib.request.urlopen(url, timeout=60, context=context) as response,
            progress(what, total=response.length, unit="B", unit_scale=True) as bar,
        ):
            content = bytearray()
            while chunk := response.read(1 << 16):
                content += chunk
                bar.update(len(chunk))
            return bytes(content)
    except (OSError, HTTPException) as error:
        raise not_downloaded(what, error) from error
