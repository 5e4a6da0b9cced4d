"""Writes the report: its page, its JSON, and each of its tables and plots as files for a paper."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.progress import progress, say
from hard_bench.records.files import sha256_of, write_bytes, write_text
from hard_bench.report.gather import Report
from hard_bench.report.parts import Section
from hard_bench.results import plots
from hard_bench.results.latex import latex_pages
from hard_bench.results.pages import render
from hard_bench.results.tables import to_csv

FILE_NAME = "report.html"
# Drawing is slow, and embedding a PDF's font slower. So a section of the page shows at most so many
# plots, and the page offers so many as files. `--export` has them all.
MOST_PLOTS = 12
# Lists what the last export wrote, so that the next can remove what is no longer part of it.
_MANIFEST = ".hard-bench-export"
_FIGURES_START = re.compile(rb'\{\s*"format_version": \d+,\s*"version": "[^"]*",\s*"confidence"')
_TYPES = {
    "csv": "text/csv",
    "tex": "application/x-tex",
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
}
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Export:
    """One table or plot, with its content by suffix."""

    section: Section
    label: str
    stem: str
    files: Mapping[str, bytes]

    @property
    def is_offered(self) -> bool:
        """Whether the page links to its files, which it does not for a plot without a PDF."""
        return bool(self.files.keys() - {"svg"})

    def data_url(self, suffix: str) -> str:
        return f"data:{_TYPES[suffix]};base64,{base64.b64encode(self.files[suffix]).decode()}"


def require_free(page: Path | None, export_to: Path | None) -> None:
    """Refuses a page whose JSON twin would replace a file of the user's, and a file as a folder."""
    if export_to and export_to.exists() and not export_to.is_dir():
        raise HardBenchError(f"--export takes a folder, and {export_to} is a file. Name another.")
    if not page:
        return
    beside = page.with_suffix(".json")
    try:
        with beside.open("rb") as file:
            ours = _FIGURES_START.match(file.read(200)) is not None
    except OSError:
        ours = not os.path.lexists(beside)
    if not ours:
        raise HardBenchError(
            f"The figures would go to {beside}, which exists and is no report. "
            "Give --output another name."
        )


def write_report(report: Report, path: Path | None, export_to: Path | None = None) -> int:
    """Writes the page with its figures beside it as JSON, and exports its tables and plots.

    A destination of None is passed over. Returns the number of files exported.
    """
    if not (path or export_to):
        return 0
    sections = [section for chapter in report.chapters for section in chapter.sections]
    exports = _with_unique_stems([*_tables(report, sections), *_plots(sections, bool(export_to))])
    if path:
        by_section = grouped(exports, lambda each: each.section)
        page = render("hard_bench.report", "report.html.jinja", report=report, exports=by_section)
        write_text(path.with_suffix(".json"), json.dumps(report.figures, allow_nan=False) + "\n")
        write_text(path, page)
    return _export(exports, export_to) if export_to else 0


def _tables(report: Report, sections: Sequence[Section]) -> Iterator[Export]:
    methods = report.answer.methods
    for section in sections:
        for table in section.tables:
            # That table is laid out for reading, and its CSV has a row for each of its cells.
            if section.name == "methods":
                text, pages = to_csv(methods.rows), methods.to_latex()
            else:
                text, pages = table.to_csv(), latex_pages(table)
            label, stem = f"Table of {table.name}", f"table-{table.name} {section.subject}"
            if len(pages) > 1:
                rest = f"% One page cannot hold it all. It goes on in {len(pages) - 1} more files,"
                pages[0] = f"{rest} whose names end in -part-2 and so on.\n{pages[0]}"
            yield Export(section, label, stem, {"csv": text.encode(), "tex": pages[0].encode()})
            for number, page in enumerate(pages[1:], start=2):
                part = f"part {number}"
                yield Export(section, f"{label}, {part}", f"{stem} {part}", {"tex": page.encode()})


def _plots(sections: Sequence[Section], with_all: bool) -> Iterator[Export]:
    placed = [(each, *plot) for each in sections for plot in enumerate(each.every("plots"))]
    series = plots.series_of(plot for _, _, plot in placed)
    for number, (section, place, plot) in enumerate(progress("Drawing", placed, unit="plot")):
        wanted = {"svg": place < MOST_PLOTS, "pdf": number < MOST_PLOTS}
        suffixes = [suffix for suffix in wanted if with_all or wanted[suffix]]
        kind = "gaps" if section.name == "gap" else section.name
        stem = f"plot-{kind} {plot.subject or plot.title}"
        files = plots.draw(plot, series, suffixes) if suffixes else {}
        yield Export(section, f"Plot of {plot.title}", stem, files)


def _with_unique_stems(exports: Sequence[Export]) -> list[Export]:
    found: dict[str, Export] = {}
    for each in exports:
        stem = re.sub(r"[^a-z0-9]+", "-", each.stem.lower())[:_LONGEST_NAME].strip("-")
        choices = (stem if copy == 1 else f"{stem}-{copy}" for copy in count(1))
        free = next(choice for choice in choices if choice not in found)
        found[free] = replace(each, stem=free)
    return list(found.values())


def _export(exports: Sequence[Export], folder: Path) -> int:
    """Writes every file, and removes those of the last export that are no part of this one."""
    files = {f"{e.stem}.{suffix}": content for e in exports for suffix, content in e.files.items()}
    earlier: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError):
        earlier = dict(json.loads((folder / _MANIFEST).read_bytes()))
    for path in sorted(folder.glob("*")):
        if path.name in earlier and path.name not in files and path.is_file():
            if sha256_of(path) == earlier[path.name]:
                path.unlink()
            else:
                say(f"{path} is out of date. It stays, because it has been edited.")
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    write_text(folder / _MANIFEST, json.dumps(hashes, indent=0))
    for name, content in files.items():
        write_bytes(folder / name, content)
    return len(files)
