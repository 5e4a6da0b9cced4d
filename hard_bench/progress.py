"""Messages and progress bars. They go to stderr, so that stdout holds only results."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

# Imported on use, so that `--help` does without it.
if TYPE_CHECKING:
    from tqdm import tqdm

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    """Prints a line of progress. Of several processes, only the first does."""
    from tqdm import tqdm

    if is_first_process():
        tqdm.write(message, file=sys.stderr)


def say_from_any_process(message: str) -> None:
    """Prints what may happen on only some processes of a launch, such as a warning.

    The first process that has the message prints it, so one that all have appears once.
    """
    from tqdm import tqdm

    distributed = _joined_group()
    # Counting in the group's store waits for no other process. The store may be gone at the end.
    with suppress(RuntimeError):
        if distributed and distributed.group.WORLD.get_group_store().add(message, 1) > 1:
            return
    origin = "" if is_first_process() else f"Process {os.environ['RANK']}: "
    tqdm.write(origin + message, file=sys.stderr)


def leave_process_group() -> None:
    """Ends this process's part in a launch that went well.

    After an error it must exit instead: leaving can wait for processes that wait for this one.
    """
    if distributed := _joined_group():
        distributed.destroy_process_group()


def _joined_group() -> Any:
    """`torch.distributed`, if this process is in a group. It does not import PyTorch."""
    distributed = sys.modules.get("torch.distributed")
    is_joined = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_joined else None


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, such as `1 row` or `1,200 rows`."""
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def named(names: Sequence[str], joint: str) -> str:
    """Names in a sentence, such as "a, b or c". Of more than three, the rest are counted."""
    *first, last = names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} others"]
    return f"{', '.join(first)} {joint} {last}" if first else last


def listed(values: Sequence[object], most: int = 5) -> str:
    """Lists the first few values for a message, each cut to a readable length."""
    texts = [printable(" ".join(str(value).split())) for value in values[:most]]
    shown = ", ".join(text if len(text) <= 60 else f"{text[:59]}…" for text in texts)
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def printable(text: str) -> str:
    """Escapes the control characters in a user's text, which a terminal would obey."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def progress(description: str, items: Iterable[Any] | None = None, **options: Any) -> "tqdm":
    """A bar with an estimate of the time left. Quick work shows none, and a log gets few lines."""
    from tqdm import tqdm

    return tqdm(
        items,
        desc=description,
        delay=2,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        leave=False,
        smoothing=0.05,
        disable=not is_first_process(),
        **options,
    )
