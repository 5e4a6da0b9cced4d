"""From a text file to its text in pieces, however it was compressed and encoded."""

import codecs
import io
import logging
import lzma
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from bs4 import UnicodeDammit

from hard_bench.errors import HardBenchError, explained
from hard_bench.progress import progress
from hard_bench.records.own_source import Dialect
from hard_bench.sources.files.table import MOST_CELL_CHARACTERS, require_size

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4")
_STARTS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
}
# By how a file starts, once it is unpacked.
_UNREAD = {
    rb"PK\x03\x04|PAR1|ARROW1|\xff{4}|.{257}ustar( *)\0": "an archive. Unpack it first",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected workbook. Save it as plain .xlsx or as CSV",
    rb"%PDF": "a PDF. Save its table as CSV",
    rb"\x89PNG|\xff\xd8\xff": "one image. For images, give a folder with a folder for each label",
}
# As a table is copied out of a chat or a README.
_FENCED = re.compile(r"```\w*(\r?\n.*\n)```\s*", re.DOTALL)
# `splitlines` would also break at characters that a text may hold.
LINE = re.compile(r"[^\r\n]*+(\r?\r?\n|\r)|[^\r\n]+")
# In place of bytes that the encoding does not have. No decoded text holds it.
UNDECODED = "\udfff"
codecs.register_error("hard_bench.mark", lambda error: (UNDECODED, error.end))
_PIECE_CHARACTERS = 1 << 20
_LONGEST_LINE = 10 * MOST_CELL_CHARACTERS
_BLOCK_BYTES, _SAMPLE_BYTES = 1 << 16, 1 << 22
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


def open_unpacked(path: Path) -> Any:
    """Opens a file's content, whichever way it is compressed."""
    with path.open("rb") as file:
        start = file.read(10)
    codec = next((name for name, magic in _STARTS.items() if re.match(magic, start)), None)
    if codec is None:
        return path.open("rb")
    # pyarrow has no codec for xz. fsspec has none for zstd or lz4 without further packages.
    return lzma.open(path) if codec == "xz" else pa.input_stream(path, codec)


class Text:
    """A file's exact text, which can be read any number of times, and how it was encoded.

    If only the first `most_rows` will be read, the rest of the file is not looked at.
    """

    def __init__(
        self, path: Path, opener: Callable[[], Any], encoding: str | None, most_rows: int | None
    ) -> None:
        self.path, self._open, self.most_rows = path, opener, most_rows
        sample, self.size = self._sample()
        for magic, fault in _UNREAD.items():
            if re.match(magic, sample, re.DOTALL):
                raise HardBenchError(f"{path} is {fault}.")
        name = encoding or _encoding_of(sample)
        try:
            text = sample.decode(name, "replace")
        except (LookupError, UnicodeError) as error:
            raise HardBenchError(
                f"There is no encoding {name!r}. Give --encoding a name such as utf-8 or cp1252."
            ) from error
        if len(_CONTROL.findall(start := text[:4096])) > max(len(start) // 25, 2):
            raise HardBenchError(
                f"{path} is not text, an Excel workbook or Parquet. If it is text, {_FIX}."
            )
        self.dialect, self.notes = Dialect(encoding=name, has_bom=text.startswith("\ufeff")), []
        if not encoding and not name.startswith("utf") and (word := _ACCENTED.search(text)):
            self.notes = [f'is not UTF-8. Read as {name}, it has "{word[0]}" (if wrong, {_FIX})']
        self.start = next(self.pieces(), "")

    def pieces(self, rest_of_line: int = 0) -> Iterator[str]:
        """The text in pieces. Each goes on to the end of its line, by up to so many characters."""
        with (
            explained(f"{self.path} cannot be unpacked"),
            io.TextIOWrapper(self._open(), self.dialect.encoding, "hard_bench.mark", "") as file,
            progress(
                f"Reading {self.path.name}", total=self.size, unit="B", unit_scale=True
            ) as bar,
        ):
            piece = file.read(_PIECE_CHARACTERS).lstrip("\ufeff")
            piece = fenced[1] if (fenced := _FENCED.fullmatch(piece)) else piece
            while piece := piece + file.readline(rest_of_line):
                yield piece.removesuffix("\x1a")
                bar.update(len(piece))
                piece = file.read(_PIECE_CHARACTERS)

    def lines(self) -> Iterator[str]:
        """The lines with their ends. A line that cannot be decoded is refused."""
        found = (line[0] for piece in self.pieces(_LONGEST_LINE) for line in LINE.finditer(piece))
        for number, line in enumerate(found, 1):
            if UNDECODED in line:
                raise HardBenchError(
                    f"{self.path} was read as {self.dialect.encoding}, but line {number} has bytes "
                    f"that are not. Correct that line. If the whole file has another encoding, "
                    f"{_FIX}."
                )
            if len(line) >= _LONGEST_LINE:
                raise HardBenchError(
                    f"{self.path}, line {number}, is longer than the limit of {_LONGEST_LINE:,} "
                    "characters. Write each row on a line of its own."
                )
            yield line

    def _sample(self) -> tuple[bytes, int]:
        """The file's start and its blocks that are more than ASCII, and its unpacked size."""
        sample, size = bytearray(), 0
        with explained(f"{self.path} cannot be unpacked"), self._open() as file:
            blocks = iter(partial(file.read, _BLOCK_BYTES), b"")
            for block in islice(blocks, self.most_rows and self.most_rows // 8):
                if len(sample) < _SAMPLE_BYTES and not (sample and block.isascii()):
                    sample += block
                require_size(size := size + len(block), f"Unpacked, {self.path}")
        # A full sample may end inside a character. Four bytes are whole units of any encoding.
        if len(sample) >= _SAMPLE_BYTES:
            while sample[-1] > 127 and len(sample) > _BLOCK_BYTES:
                del sample[-4:]
        return bytes(sample), size


def decode_text(data: bytes, path: Path) -> tuple[str, Dialect, list[str]]:
    """The text of a small file, how it was encoded, and a note if that was a guess."""
    text = Text(path, partial(io.BytesIO, data), None, None)
    return "".join(text.lines()), text.dialect, text.notes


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
