"""From a text file to its text, however it was compressed and encoded."""

import logging
import lzma
import re
from pathlib import Path

import pyarrow as pa
from bs4 import UnicodeDammit

from hard_bench.errors import HardBenchError, explained
from hard_bench.records.own_source import Dialect
from hard_bench.sources.files.table import require_size

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4")
_STARTS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
}
_CHUNK_BYTES = 1 << 24
_FIX = "save it as UTF-8, or give `regenerate` its --encoding"
_ACCENTED = re.compile(r"\w{0,12}[^\x00-\x7f]\w{0,12}")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
# It would say that it replaced bytes, in files that are refused here.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


class _Decoder(UnicodeDammit):
    # Windows saves its own form of Shift JIS, in which the same bytes are ～ and －, not 〜 and −.
    CHARSET_ALIASES = {**UnicodeDammit.CHARSET_ALIASES, "SHIFT_JIS": "cp932"}


def unpacked_name(path: Path) -> Path:
    """The path without a suffix such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path


def read_unpacked(path: Path, start: bytes) -> bytes:
    """The content of a file that begins with `start`. Unpacking stops at the size limit."""
    codec = next((name for name, magic in _STARTS.items() if re.match(magic, start)), None)
    if codec is None:
        return path.read_bytes()
    content = bytearray()
    # pyarrow has no codec for xz. fsspec has none for zstd or lz4 without further packages.
    with (
        explained(f"{path} cannot be unpacked"),
        lzma.open(path) if codec == "xz" else pa.input_stream(path, codec) as file,
    ):
        while chunk := file.read(_CHUNK_BYTES):
            content += chunk
            require_size(len(content), f"Unpacked, {path}")
    return bytes(content)


def decode_text(
    data: bytes, path: Path, encoding: str | None = None
) -> tuple[str, Dialect, list[str]]:
    """The exact text, how it was encoded, and a note if that was a guess."""
    name = encoding or _encoding_of(data)
    try:
        start = data[:4096].decode(name, "replace")
        if len(_CONTROL.findall(start)) > max(len(start) // 25, 2):
            raise HardBenchError(
                f"{path} is not text, an Excel workbook or Parquet. If it is text, {_FIX}."
            )
        text = data.decode(name)
    except UnicodeDecodeError as error:
        line = len(re.split(r"\r*\n|\r", error.object[: error.start].decode(name, "replace")))
        raise HardBenchError(
            f"{path} was read as {name}, but line {line} has bytes that are not. Correct that "
            f"line. If the whole file has another encoding, {_FIX}."
        ) from error
    except (LookupError, UnicodeError) as error:
        raise HardBenchError(
            f"There is no encoding {name!r}. Give --encoding a name such as utf-8 or cp1252."
        ) from error
    notes = []
    if not encoding and not name.startswith("utf") and (word := _ACCENTED.search(text)):
        notes.append(f'is not UTF-8. Read as {name}, it has "{word[0]}" (if wrong, {_FIX})')
    dialect = Dialect(encoding=name, has_bom=text.startswith("\ufeff"))
    return text.lstrip("\ufeff").removesuffix("\x1a"), dialect, notes


def _encoding_of(data: bytes) -> str:
    """Beautiful Soup's answer: the byte order mark's encoding, UTF-8, or else chardet's guess."""
    # UTF-16 of plain letters is valid UTF-8 too, with a zero beside each.
    found = _Decoder(data, user_encodings=[] if b"\0" in data[:2] else ["utf-8"])
    name = found.detector.sniffed_encoding or found.original_encoding or "utf-8"
    # A guess for a damaged UTF-8 file would garble its sound lines, so it is refused as UTF-8.
    return "utf-8" if not name.startswith("utf") and _is_partly_utf8(data) else name


def _is_partly_utf8(data: bytes) -> bool:
    """Whether more of its runs of non-ASCII bytes are valid UTF-8 than chance would give."""
    runs = re.findall(rb"[\x80-\xff]+", data)
    return sum("\ufffd" not in run.decode(errors="replace") for run in runs) > len(runs) / 5
