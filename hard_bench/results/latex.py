"""A table as LaTeX that needs only booktabs, and is cut to fit the page of a plain article."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import TypeVar

from hard_bench.results.tables import Column, Row, Table, group_of, shown, title_of

_Item = TypeVar("_Item")
# In points. An article's text is 345 by 550, and a caption needs some of that.
_PAGE_WIDTH, _PAGE_HEIGHT = 345, 505
_COLUMN_GAP, _RULES, _HEADING_GAP = 5, 22, 2
# Longer text wraps, at so many characters.
_LONGEST_LABEL, _LONGEST_TITLE, _LONGEST_HEADING = 22, 13, 64

# Each sign, and then its command in LaTeX's mathematics.
_SIGNS = r"""
    − -    ± \pm    × \times    ÷ \div    · \cdot    ∘ \circ    ∗ \ast    ⋆ \star    ⊕ \oplus
    ⊗ \otimes    < <    > >    ≤ \leq    ≥ \geq    ≪ \ll    ≫ \gg    ≠ \neq    ≈ \approx
    ∼ \sim    ≡ \equiv    ∝ \propto    → \to    ← \gets    ↔ \leftrightarrow    ↑ \uparrow
    ↓ \downarrow    ⇒ \Rightarrow    ∈ \in    ∉ \notin    ⊂ \subset    ⊆ \subseteq    ∪ \cup
    ∩ \cap    ∅ \emptyset    ∀ \forall    ∃ \exists    ¬ \neg    ∧ \wedge    ∨ \vee    ⊥ \bot
    ⊤ \top    ∑ \Sigma    ∏ \Pi    √ \surd    ∂ \partial    ∇ \nabla    ∞ \infty    ℓ \ell
    † \dagger    ‡ \ddagger    ′ '    | |    ‖ \|    ⟨ \langle    ⟩ \rangle    ° ^\circ
"""
_TEXT = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # After the `\\` that ends a row, a bare `[` or `*` would be read as its argument.
    **{char: f"{{{char}}}" for char in "[]*"},
    **{char: f"${command}$" for char, command in re.findall(r"(\S) (\S+)", _SIGNS)},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
}
_GREEK = re.compile("GREEK (SMALL|CAPITAL) LETTER ([A-Z]+)")
# The other Greek capitals, and omicron, look like Latin letters and have no command.
_LATIN_LOOKALIKES = str.maketrans("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo")
# What LaTeX's default fonts can set as it stands: these, and Latin letters with these accents.
_SETTABLE = "ßøØłŁæÆœŒı–—‘’“”…"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"


@dataclass(frozen=True)
class _Font:
    command: str
    # In points: the width of a digit, and the height of a line.
    digit: float
    line: float
    # For a deviation or an interval.
    smaller: "_Font | None" = None


# The larger ones are preferred.
_FONTS = (
    _Font(r"\footnotesize", 4.25, 9.5, _Font(r"\scriptsize", 4.0, 8)),
    _Font(r"\scriptsize", 4.0, 8, _Font(r"\fontsize{6}{7}\selectfont", 3.67, 7)),
    _Font(r"\scriptsize", 4.0, 8, _Font(r"\tiny", 3.4, 6)),
)


@dataclass(frozen=True)
class _Box:
    """A piece of LaTeX with its estimated size in points."""

    code: str
    width: float = 0
    height: float = 0


@dataclass(frozen=True)
class _Line:
    """A row of a table, its heading, and whether it is the first under that heading."""

    cells: _Box
    heading: _Box
    is_first: bool

    @property
    def height(self) -> float:
        return self.cells.height + (self.heading.height if self.is_first else 0)


def latex_pages(*layouts: Table) -> list[str]:
    """The table as the bodies of one or more floats, each of which fits a page.

    Of several layouts of one table, the one that takes least room is used. The caption comes first
    as a comment, because the paper has its own `table` and `\\caption`.
    """
    candidates = []
    for font in _FONTS:
        forms = (list(_tabulars(table, font)) for table in layouts)
        tabulars = min(forms, key=lambda boxes: sum(box.height for box in boxes))
        candidates.append(list(_packed(tabulars, lambda box: box.height, _PAGE_HEIGHT)))
        if len(tabulars) == 1:
            break
    pages = min(candidates, key=len)
    comments = [f"% {escaped(line)}" for line in layouts[0].caption]
    comments.append(r"% Needs \usepackage{booktabs}.")
    bodies = ("\n\n\\medskip\n".join(box.code for box in page) for page in pages)
    return ["\n".join([*comments, body, ""]) for body in bodies]


def escaped(text: str) -> str:
    """The text as LaTeX, in which no character is a command or stops pdfLaTeX."""
    text = unicodedata.normalize("NFC", text).translate(_LATIN_LOOKALIKES)
    return re.sub("-(?=-)", "-{}", "".join(map(_character, text)))


@cache
def _character(char: str) -> str:
    if char in _TEXT:
        return _TEXT[char]
    if not char.isprintable():
        return " "
    base, *marks = list(unicodedata.normalize("NFD", char))
    is_latin = ord(char) < 0x180 and base.isascii() and all(mark in _ACCENTS for mark in marks)
    if is_latin or char in _SETTABLE:
        return char
    if greek := _GREEK.fullmatch(unicodedata.name(char, "")):
        name = greek[2].lower().replace("lamda", "lambda")
        if 0x391 <= ord(char) <= 0x3C9:
            return f"$\\{name if greek[1] == 'SMALL' else name.title()}$"
    if (plain := unicodedata.normalize("NFKC", char)) != char:
        form = unicodedata.decomposition(char).partition(" ")[0]
        script = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}.get(form, "")
        return f"{script}{{{escaped(plain)}}}"
    # XeLaTeX and LuaLaTeX know this command, and can set any script.
    stand_in = base if base.isascii() else f"[U+{ord(char):04X}]"
    return f"{{\\ifdefined\\Umathcode {char}\\else {stand_in}\\fi}}"


def _packed(
    items: Iterable[_Item], size_of: Callable[[_Item], float], room: float
) -> Iterator[list[_Item]]:
    """The items in runs that fit the room. One that is too large alone has a run of its own."""
    run, used = list[_Item](), 0.0
    for item in items:
        size = size_of(item)
        if run and used + size > room:
            yield run
            run, used = [], 0.0
        run.append(item)
        used += size
    if run:
        yield run


def _tabulars(table: Table, font: _Font) -> Iterator[_Box]:
    """The table in pieces, none of which is wider or taller than a page."""
    widths = {}
    for column in [*table.labels, *table.figures]:
        boxes = [_title(column, font), *(_cell(row, column, font) for row in table.rows)]
        widths[column] = _COLUMN_GAP + max(box.width for box in boxes)
    room = _PAGE_WIDTH - sum(widths[column] for column in table.labels)
    # Columns under one heading stay together if they fit.
    pieces: list[list[Column]] = []
    for _, group in groupby(table.figures, lambda column: group_of(column) or column):
        pieces += _packed(group, lambda column: widths[column], room)
    runs = list(_packed(pieces, lambda piece: sum(widths[column] for column in piece), room))
    # A table of words alone has no figures, and is one piece.
    for run in runs or [[]]:
        figures = [column for piece in run for column in piece]
        head = _head(table.labels, figures, font)
        lines = _lines(table, figures, font)
        for part in _packed(lines, lambda line: line.height, _PAGE_HEIGHT - head.height - _RULES):
            # A piece that starts in the middle of a heading's rows repeats that heading.
            body = [part[0].heading, part[0].cells]
            for line in part[1:]:
                body += [line.heading, line.cells] if line.is_first else [line.cells]
            alignment = "l" * len(table.labels) + "r" * len(figures)
            code = [
                rf"\noindent{{{font.command}\setlength{{\tabcolsep}}{{{_COLUMN_GAP / 2:g}pt}}%",
                rf"\begin{{tabular}}{{{alignment}}}",
                *(box.code for box in [head, *body] if box.code),
                "\\bottomrule\n\\end{tabular}}",
            ]
            yield _Box("\n".join(code), 0, _RULES + sum(box.height for box in [head, *body]))


def _head(labels: Sequence[Column], figures: Sequence[Column], font: _Font) -> _Box:
    lines = [_Box(r"\toprule")]
    if any(map(group_of, figures)):
        spans, rules, first = [_Box("")] * len(labels), "", len(labels) + 1
        for group, columns in groupby(figures, group_of):
            count = len(list(columns))
            box = _wrapped(group, 8 * count + 4, font, "b", "c")
            spans.append(_Box(rf"\multicolumn{{{count}}}{{c}}{{{box.code}}}", 0, box.height))
            rules += rf"\cmidrule(lr){{{first}-{first + count - 1}}}"
            first += count
        lines += [_line(spans), _Box(rules, 0, 5)]
    lines += [_line([_title(column, font) for column in [*labels, *figures]]), _Box(r"\midrule")]
    return _Box("\n".join(box.code for box in lines), 0, sum(box.height for box in lines))


def _lines(table: Table, figures: Sequence[Column], font: _Font) -> Iterator[_Line]:
    """The rows that fill any of these columns."""
    columns, own = [*table.labels, *figures], figures or table.labels
    for text, rows in table.parts():
        heading = _Box("")
        if text:
            box = _wrapped(text, _LONGEST_HEADING, font, "t", "l")
            code = rf"\multicolumn{{{len(columns)}}}{{l}}{{\itshape {box.code}}} \\"
            heading = _Box(rf"\addlinespace[{_HEADING_GAP}pt]{code}", 0, box.height + _HEADING_GAP)
        filled = [row for row in rows if any(row.get(column) is not None for column in own)]
        for row in filled:
            cells = _line([_cell(row, column, font) for column in columns])
            yield _Line(cells, heading, row is filled[0])


def _line(cells: Sequence[_Box]) -> _Box:
    return _Box(" & ".join(box.code for box in cells) + r" \\", 0, max(b.height for b in cells))


def _title(column: Column, font: _Font) -> _Box:
    return _wrapped(title_of(column), _LONGEST_TITLE, font, "b", "r")


def _cell(row: Row, column: Column, font: _Font) -> _Box:
    cell = shown(row.get(column))
    if not cell.is_figure:
        return _wrapped(cell.text, _LONGEST_LABEL, font, "t", "l")
    texts = (cell.text, cell.beside.replace(" ", ""), cell.below)
    text, beside, below = (escaped(each.replace("-", "−")) for each in texts)
    code = rf"\textbf{{{text}}}" if cell.bold else text
    small = font.smaller or font
    if beside:
        code += rf"\,{{{small.command} {beside}}}"
    first = _Box(code, _width(cell.text, font) + _width(cell.beside, small), font.line)
    if not below:
        return first
    second = _Box(f"{{{small.command} {below}}}", _width(cell.below, small), small.line)
    return _stacked([first, second], "t", "r", closer=font.line - small.line)


def _wrapped(text: str, longest: int, font: _Font, anchor: str, alignment: str) -> _Box:
    lines = textwrap.wrap(text, longest) or [""]
    boxes = [_Box(escaped(line), _width(line, font), font.line) for line in lines]
    return _stacked(boxes, anchor, alignment)


def _stacked(lines: Sequence[_Box], anchor: str, alignment: str, closer: float = 0) -> _Box:
    if len(lines) == 1:
        return lines[0]
    stack = (rf"\\[-{closer:g}pt]" if closer else r"\\").join(line.code for line in lines)
    code = rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{stack}\end{{tabular}}"
    return _Box(code, max(line.width for line in lines), sum(line.height for line in lines))


def _width(text: str, font: _Font) -> float:
    """A little more than the text's width in Computer Modern, in points."""

    def in_digits(char: str) -> float:
        if char in " .,:;'il":
            return 0.64
        if char in "()":
            return 0.8
        if "U+" in _character(char):
            return 10
        if char.isdigit():
            return 1
        return 1.1 if char.islower() and char not in "mw" else 1.55

    return font.digit * sum(map(in_digits, text))
