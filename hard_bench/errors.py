"""What Hard-Bench raises and warns with, and how a library's error becomes one of ours."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral


class HardBenchError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


class UnavailableError(HardBenchError):
    """Data that is neither on this machine nor within reach of it."""


class DivergedError(HardBenchError):
    """A model that gives NaN. Other runs of the same job may still do well."""


class HardBenchWarning(UserWarning):
    """The work went on, but the user should know how."""


def warn(message: str, stacklevel: int = 1) -> None:
    warnings.warn(message, HardBenchWarning, stacklevel=stacklevel + 1)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


@contextmanager
def explained(
    fault: str,
    fix: str = "Replace it with a whole copy.",
    kind: type[HardBenchError] = HardBenchError,
) -> Iterator[None]:
    """Turns a library's failure in the block into one error, with its reason and a fix.

    The errors of HTTP clients, zip, XML, YAML and Arrow share no narrower base class.
    """
    try:
        yield
    except HardBenchError:
        raise
    except Exception as error:
        raise kind(f"{fault} ({first_line(error)}). {fix}") from error


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuses an argument of a public function that is no whole number, or is too small."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise HardBenchError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
