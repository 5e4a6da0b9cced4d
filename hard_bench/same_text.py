"""When two texts are the same text, and when two names are one writer."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_BEYOND_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")


class _Dropping(dict[int, int | None]):
    """A table for `str.translate` that drops what cannot be seen, and some Unicode categories."""

    def __init__(self, *categories: str) -> None:
        self._categories = ("Z", "Cc", "Cf", *categories)
        self.ascii = bytes(point for point in range(128) if self[point] is None)

    def __missing__(self, point: int) -> int | None:
        letter = chr(point)
        dropped = unicodedata.category(letter).startswith(self._categories)
        self[point] = None if dropped or "VARIATION SEL" in unicodedata.name(letter, "") else point
        return self[point]


_SPACES, _SPACES_AND_PUNCTUATION = _Dropping(), _Dropping("P")


def caseless(text: str) -> str:
    """A text without its case and Unicode form, in which to look for words."""
    return unicodedata.normalize("NFKC", text).casefold()


@lru_cache(maxsize=1024)
def name_key(name: str) -> str:
    """A name without its case, spaces and Unicode form, which make no second writer."""
    return _folded(name, _SPACES)


def bare_text(text: str) -> str:
    """A text without its case, spaces, punctuation and Unicode form, which make no second text."""
    return unicodedata.normalize("NFC", _folded(text, _SPACES_AND_PUNCTUATION))


def text_key(texts: Iterable[str], in_any_order: bool = False) -> bytes:
    """A hash that rows with the same texts share. `in_any_order` lets a pair's halves swap."""
    bare = [bare_text(text) for text in texts]
    joined = "\n".join(sorted(bare) if in_any_order else bare)
    return hashlib.sha256(joined.encode(errors="surrogatepass")).digest()[:16]


def _folded(text: str, table: _Dropping) -> str:
    # Either step can give letters that the other changes.
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    # Bytes are translated many times faster than a text is.
    rest = folded.casefold().encode(errors="surrogatepass").translate(None, table.ascii)
    text = rest.decode(errors="surrogatepass")
    return text if text.isascii() else _BEYOND_ASCII.sub(lambda run: run[0].translate(table), text)
