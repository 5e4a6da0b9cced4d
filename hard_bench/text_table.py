"""The one table style. Whatever a cell holds is shown as text."""

import io
import sys
from collections.abc import Iterable, Sequence

_UNWRAPPED = 10_000


def text_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], width: int | None = None
) -> str:
    """Lays rows out as a plain table.

    Without a `width`, each row stays on one line.
    """
    # Here, so that `--help` does without them.
    from rich import box
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # Piped output on Windows has a legacy encoding, without the characters that draw lines.
    is_utf = (getattr(sys.stdout, "encoding", None) or "utf-8").lower().startswith("utf")
    rule = "─" if is_utf else "-"
    body = [[str(cell) for cell in row] for row in rows]
    if not width and all(cell.isprintable() for row in [columns, *body] for cell in row):
        # With nothing to wrap, padding gives what rich would, many times as fast.
        sizes = [max(map(cell_len, column)) for column in zip(columns, *body, strict=True)]
        head, *lines = ("   ".join(map(set_cell_size, row, sizes)) for row in [columns, *body])
        return "\n".join(line.rstrip() for line in [head, rule * cell_len(head), *lines])
    style = box.Box(str(box.SIMPLE_HEAD).replace("─", rule), ascii=not is_utf)
    table = Table(box=style, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in body:
        table.add_row(*map(Text, row))
    buffer = io.StringIO()
    plain = {"color_system": None, "force_jupyter": False, "legacy_windows": False}
    Console(file=buffer, width=width or _UNWRAPPED, **plain).print(table)  # type: ignore[arg-type]
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
