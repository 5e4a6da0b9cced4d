"""A table of typed cells, and its forms for the terminal, HTML, CSV and JSON.

A figure is formatted by its unit alone, so it reads the same in every form. A user's text stays
text in each of them.
"""

import csv
import html
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

from pydantic import BaseModel

from hard_bench.progress import counted
from hard_bench.results.estimates import SHARE, Compared, Estimate, Unit
from hard_bench.selection import Selection
from hard_bench.spreadsheets import escaped
from hard_bench.text_table import text_table

Json = dict[str, Any]


@dataclass(frozen=True)
class Number:
    """A figure that is shown without an interval of its own."""

    value: float
    unit: Unit = SHARE
    # The standard deviation over the seeds.
    spread: float | None = None
    # Its difference from a baseline, which is set under it.
    lead: Estimate | None = None


@dataclass(frozen=True)
class Marked:
    """A figure that is bold by a rule of its own, or shaded from −1 to 1 in a heat map."""

    figure: Number | Estimate
    bold: bool = False
    shade: float | None = None

    def to_dict(self) -> Json:
        return {**as_json(self.figure), "exceeds_noise": self.bold}


# Text and whole numbers in the first columns name a row. None is an empty cell.
Cell = str | int | Number | Estimate | Marked | None
# A title, or a heading that neighbours share and a title under it.
Column = str | tuple[str, str]
# Its keys are columns, and its values cells.
Row = Mapping[Any, Any]


@dataclass(frozen=True)
class Shown:
    """A cell's text. `beside` and `below` are set in small type, where a form has it."""

    text: str = ""
    beside: str = ""
    below: str = ""
    bold: bool = False
    shade: float | None = None
    is_figure: bool = False


@dataclass(frozen=True)
class Table:
    """Rows of cells by column. A column that no row fills is left out."""

    name: str
    rows: Sequence[Row]
    caption: Sequence[str] = ()
    # So many of the first columns are shown as a heading over the rows that share them.
    headings: int = 0

    @cached_property
    def columns(self) -> list[Column]:
        return [c for c in _keys(self.rows) if any(row.get(c) is not None for row in self.rows)]

    @property
    def labels(self) -> list[Column]:
        """The columns that name a row under its heading."""
        body = self.columns[self.headings :]
        return body[:1] + list(takewhile(lambda column: not self._has_figures(column), body[1:-1]))

    @property
    def figures(self) -> list[Column]:
        return self.columns[self.headings + len(self.labels) :]

    def parts(self) -> Iterator[tuple[str, list[Row]]]:
        """Each heading with its rows."""

        def heading(row: Row) -> str:
            cells = {column: row.get(column) for column in self.columns[: self.headings]}
            return ", ".join(
                counted(cell, str(column).removesuffix("s")) if isinstance(cell, int) else str(cell)
                for column, cell in cells.items()
                if cell is not None
            )

        return ((text, list(rows)) for text, rows in groupby(self.rows, heading))

    def to_text(self, star: bool = False) -> str:
        """The table for a terminal, which has no bold. With `star`, a * stands for it."""
        parts = []
        for heading, rows in self.parts():
            body = self.columns[self.headings :]
            columns = [c for c in body if any(row.get(c) is not None for row in rows)]
            titles = [_plain_title(column, [row.get(column) for row in rows]) for column in columns]
            cells = [[_plain(shown(row.get(column)), star) for column in columns] for row in rows]
            parts.append(f"{heading}\n{text_table(titles, cells)}".lstrip("\n"))
        return "\n\n".join(parts)

    def to_html(self) -> str:
        """One `<table>`, without the caption."""
        labels, figures = self.labels, self.figures
        head = [
            [_tag("th", title_of(column), 'class="text"') for column in labels]
            + [_tag("th", title_of(column), 'scope="col"') for column in figures]
        ]
        if any(map(group_of, figures)):
            spans = [
                _tag("th", group, f'colspan="{len(list(columns))}" scope="colgroup"')
                for group, columns in groupby(figures, group_of)
            ]
            head.insert(0, ["<td></td>"] * len(labels) + spans)
        bodies = []
        for heading, rows in self.parts():
            lines = [
                [_tag("th", shown(row.get(c)).text, 'scope="row" class="text"') for c in labels]
                + [_html_cell(shown(row.get(column))) for column in figures]
                for row in rows
            ]
            if heading:
                span = f'colspan="{len(labels) + len(figures)}" scope="rowgroup"'
                lines.insert(0, [_tag("th", heading, span)])
            bodies.append(f"<tbody>{_html_rows(lines)}</tbody>")
        return f"<table><thead>{_html_rows(head)}</thead>{''.join(bodies)}</table>"

    def to_csv(self) -> str:
        """Figures keep all their digits, and the ends of an interval have columns of their own."""
        return to_csv([_record(row, self.columns) for row in self.rows])

    def to_dict(self) -> list[Json]:
        return [{_key(c): _unmarked(row.get(c)) for c in self.columns} for row in self.rows]

    def _has_figures(self, column: Column) -> bool:
        return any(shown(row.get(column)).is_figure for row in self.rows)


def title_of(column: Column) -> str:
    return column if isinstance(column, str) else column[1]


def group_of(column: Column) -> str:
    return "" if isinstance(column, str) else column[0]


def shown(cell: Cell) -> Shown:
    """What a reader sees of a cell. Bold marks a difference that exceeds noise."""
    match cell:
        case None:
            return Shown()
        case str():
            return Shown(cell)
        case int():
            return Shown(f"{cell:,}")
        case Marked(figure, bold, shade):
            return replace(shown(figure), bold=bold, shade=shade)
        case Number(value, unit, spread, lead):
            beside = "" if spread is None else f"± {unit.text(spread)}"
            # In a paper bold means better, so a clear loss stays plain.
            is_gain = lead is not None and lead.side_of(0) == unit.sign
            return Shown(unit.text(value), beside, str(lead or ""), is_gain, is_figure=True)
    gap = cell.gap if isinstance(cell, Compared) else cell
    is_clear = gap is not None and gap.unit.is_difference and gap.exceeds_noise
    return Shown(cell.value_text, below=cell.interval_text, bold=is_clear, is_figure=True)


def to_csv(records: Sequence[Mapping[str, object]]) -> str:
    """The records as CSV, in which a spreadsheet takes no text for a formula."""

    def safe(cell: object) -> object:
        return escaped(cell) if isinstance(cell, str) else cell

    names = _keys(records)
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(safe, names))
    writer.writerows([safe(each.get(name)) for name in names] for each in records)
    return buffer.getvalue()


def as_json(value: Any) -> Any:
    """Any figures as plain data. A class that has `to_dict` chooses its own fields."""
    if isinstance(value, Selection):
        return value.name_in_runs
    if isinstance(value, Number):
        return value.value
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if hasattr(value, "to_dict"):
        return as_json(value.to_dict())
    if is_dataclass(value):
        return {field.name: as_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {as_json(key): as_json(each) for key, each in value.items()}
    return [as_json(each) for each in value] if isinstance(value, list | tuple) else value


def with_ends(name: str, estimate: Estimate | None) -> Json:
    """An estimate as three columns: its value, and the ends of its interval."""
    ends = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))


def _keys(rows: Sequence[Row]) -> list[Any]:
    """All the rows' keys in their order, also where some rows lack one."""
    found: list[Any] = []
    for keys in dict.fromkeys(tuple(row) for row in rows):
        place = 0
        for key in keys:
            if key not in found:
                found.insert(place, key)
            place = found.index(key) + 1
    return found


def _unmarked(cell: Cell) -> Cell:
    return cell.figure if isinstance(cell, Marked) else cell


def _key(column: Column) -> str:
    return f"{group_of(column)} {title_of(column)}".lstrip().replace(" ", "_")


def _plain_title(column: Column, cells: Sequence[Cell]) -> str:
    title = f"{group_of(column)} {title_of(column)}".lstrip()
    if any(isinstance(cell, Estimate) and cell.has_interval for cell in map(_unmarked, cells)):
        return f"{title} (95% interval)"
    return title


def _plain(cell: Shown, star: bool) -> str:
    mark = "*" if star and cell.bold else ""
    return " ".join(filter(None, [cell.text, cell.beside, cell.below, mark]))


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name} {attributes}".rstrip() + f">{html.escape(text)}</{name}>"


def _html_rows(rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"<tr>{''.join(row)}</tr>" for row in rows)


def _html_cell(cell: Shown) -> str:
    if not cell.is_figure:
        return _tag("td", cell.text, 'class="text"' if cell.text[:1].isalpha() else "")
    text, below = (each.replace("-", "−") for each in (cell.text, cell.below))
    content = _tag("b" if cell.bold else "span", text)
    if cell.beside:
        content += " " + _tag("span", cell.beside, 'class="note"')
    if below:
        content += " " + _tag("small", below)
    if cell.shade is None:
        return f"<td>{content}</td>"
    tone = "cold" if cell.shade < 0 else "hot"
    return f'<td class="{tone}" style="--heat: {min(abs(cell.shade), 1):.0%}">{content}</td>'


def _record(row: Row, columns: Sequence[Column]) -> Json:
    record: Json = {}
    for column in columns:
        key = _key(column)
        match _unmarked(row.get(column)):
            case Estimate() as estimate:
                record |= with_ends(key, estimate)
            case Number(value, spread=None):
                record[key] = value
            case Number(value, spread=spread):
                record |= {key: value, f"{key}_spread": spread}
            case plain:
                record[key] = plain
    return record
