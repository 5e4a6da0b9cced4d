"""A process's memory, and Markdown tables. It imports no library, whose memory would count."""

from collections.abc import Iterable, Sequence
from pathlib import Path


def resident_bytes(field: str = "VmHWM") -> int:
    """This process's peak memory, or with `VmRSS` its present one. Linux only."""
    # Not `ru_maxrss`, which starts at the parent's size.
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
