"""From a text file to its text, however it was compressed and encoded."""

import lzma
import re
from pathlib import Path

import pyarrow as pa

from hard_bench.errors import HardBenchError, first_line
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
# chardet takes about 30 seconds a megabyte, so it reads from the first block that is not UTF-8.
_BLOCK_BYTES = 1 << 12
_SAMPLE_BYTES = 1 << 16
_FIX = "save it as UTF-8, or give `regenerate` its --encoding"
# Windows saves its own form of Shift JIS, in which the same bytes are ～ and －, not 〜 and −.
_AS_WINDOWS_SAVES = {"shift_jis": "cp932"}
_ENDS_IN_RETURN = re.compile(r"[^\r\n]*+\r")
_ACCENTED = re.compile(r"\w{0,12}[^\x00-\x7f]\w{0,12}")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def compression_of(start: bytes) -> str | None:
    """The name of a file's compression, by its first ten bytes."""
    return next((name for name, magic in _STARTS.items() if re.match(magic, start)), None)


def unpacked_name(path: Path) -> Path:
    """The path without a suffix such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path


def decompress(path: Path, compression: str) -> bytes:
    """The file's content. Reading stops as soon as it is past the size limit."""
    chunks, size = [], 0
    try:
        # pyarrow has no codec for xz.
        with lzma.open(path) if compression == "xz" else pa.input_stream(path, compression) as file:
            while chunk := file.read(_CHUNK_BYTES):
                require_size(size := size + len(chunk), f"Unpacked, {path}")
                chunks.append(chunk)
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        raise HardBenchError(
            f"{path} cannot be unpacked ({first_line(error)}). Replace it with a whole copy."
        ) from error
    return b"".join(chunks)


def decode_text(data: bytes, path: Path, encoding: str | None = None) -> tuple[str, list[str]]:
    """The text with each line's end as a line feed, and a note if the encoding was a guess."""
    name, line = (encoding, None) if encoding else _encoding_of(data)
    is_guess = line and not name.startswith("utf")
    try:
        start = data[:_BLOCK_BYTES].decode(name, "replace")
        if len(_CONTROL.findall(start)) > max(len(start) // 25, 2):
            raise HardBenchError(
                f"{path} is not text in a known encoding, an Excel workbook or Parquet. "
                "Save it as CSV in UTF-8."
            )
        text = data.decode(name)
    except LookupError as error:
        raise HardBenchError(
            f"There is no encoding {name!r}. Give --encoding a name such as utf-8 or cp1252."
        ) from error
    except UnicodeDecodeError as error:
        tried = f"{path} was read as {name}, but line {_line_of(error)} has bytes that are not"
        if is_guess:
            tried = f"{path} is not {name}, and its line {line} is not UTF-8"
        raise HardBenchError(f"{tried}. Correct that line, or {_FIX}.") from error
    notes = []
    if is_guess and (word := _ACCENTED.search(text)):
        outcome = f'read as {name}, which gives "{word[0]}"'
        notes.append(f"line {line} is not UTF-8, so the file was {outcome} (if wrong, {_FIX})")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    # Where lines end otherwise, a lone CR is part of a text. Many writers leave it unquoted.
    if _ENDS_IN_RETURN.match(text):
        text = text.replace("\r", "\n")
    # Files that were joined end to end keep their marks.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a"), notes


def _encoding_of(data: bytes) -> tuple[str, int | None]:
    """UTF-8 where the bytes are that. Otherwise chardet's answer, and the first line that is not.

    lm-eval's dependencies hold chardet below 7, which takes UTF-8 with one accent for Windows-1250.
    """
    try:
        data.decode()
        start, line = data.find(b"\0", 0, 2), 1  # UTF-16 without its mark can be valid UTF-8.
    except UnicodeDecodeError as error:
        start, line = error.start, _line_of(error)
    if start < 0:
        return "utf-8", None
    import chardet

    sample = data[start - start % _BLOCK_BYTES :][:_SAMPLE_BYTES]
    # It has no answer for a few accents in a short file. Windows-1252 is then the likeliest.
    name = (chardet.detect(sample)["encoding"] or "cp1252").lower()
    return _AS_WINDOWS_SAVES.get(name, name), line


def _line_of(error: UnicodeDecodeError) -> int:
    return error.object[: error.start].count(b"\n") + 1
