"""The data report: what an import left out, and what it kept but found odd."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from hard_bench.progress import counted, listed, printable
from hard_bench.records.own_source import Finding, SourceRecord

_MOST_PLACES = 1000
_SHOWN_PLACES = 3
# For each kind: what it counts, and the sentence.
_WORDING = {
    "blank": ("blank row", "Left out {}"),
    "unlabelled": ("row", "Left out {} whose label is missing or -1"),
    "empty": ("row", "Left out {} with no text or image"),
    "unanswered": ("row", "Left out {} with no prompt or no answer"),
    "no_reply": ("chat", "Left out {} in which the role `assistant` never follows `user`"),
    "no_messages": ("row", "Left out {} with no list of messages"),
    "not_text": ("row", "Left out {} with images, sound or other parts that are not text"),
    "bad_tools": ("chat", "Left out {} whose tools or tool calls are not JSON objects"),
    "broken": ("row", "Left out {} that cannot be read"),
    "no_choices": ("question", "Left out {} whose answer is not one of two or more choices"),
    "test_copies": ("training row", "Left out {} that the test set also has"),
    "total": ("row", "Left out {} of totals"),
    "unreadable": ("image", "Left out {} that cannot be read"),
    "not_an_image": ("file", "Left out {} of another kind than images"),
    "not_a_class": ("folder", "Took {} for no class"),
    "scaled": ("large image", "Scaled down {}"),
    "stretched": ("image", "Stretched {} from black to white over the values"),
    "merged_labels": ("label", "Merged spellings of {} that differ by case, spaces or marks"),
    "alike_labels": ("name", "Kept apart classes that share {} but for case, spaces or marks"),
    "duplicates": ("duplicate row", "Kept {}"),
    "conflicts": ("example", "Kept {} whose copies have conflicting labels"),
}


class Findings:
    """Collects what an import leaves out or finds odd, by kind, with the places."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, kind: str, place: str | None = None, count: int = 1) -> None:
        self._counts[kind] += count
        if place is not None and len(self._places[kind]) < _MOST_PLACES:
            self._places[kind].append(place)

    def all(self) -> tuple[Finding, ...]:
        return tuple(
            Finding(kind=kind, count=self._counts[kind], places=tuple(self._places[kind]))
            for kind in _WORDING
            if self._counts[kind]
        )

    def explain(self) -> str:
        """The findings as sentences, for an error that follows from what was left out."""
        return "".join(f" {_sentence(finding)}" for finding in self.all())


def _sentence(finding: Finding) -> str:
    noun, wording = _WORDING[finding.kind]
    text = wording.format(counted(finding.count, noun))
    if not finding.places:
        return f"{text}."
    more = "; …" if len(finding.places) > _SHOWN_PLACES else "."
    return f"{text}: {'; '.join(map(printable, finding.places[:_SHOWN_PLACES]))}{more}"


def report_lines(record: SourceRecord, label_counts: Sequence[int], path: Path) -> Iterator[str]:
    """The report that is printed after an import. `path` is where its record is stored."""
    task, test = record.task, record.task.tests.get("test")
    tested = f"{test.rows:,} for testing ({test.name})" if test else "none for testing"
    yield (
        f"Of {counted(record.rows_read, 'row')}, {task.train.rows:,} are for training and {tested}."
    )
    if task.labels:
        labels = [f"{name} ({n:,})" for name, n in zip(task.labels, label_counts, strict=True)]
        count = counted(len(labels), "label")
        yield printable(f"{count}, with training rows: {listed(labels, 12)}.")
    yield from map(printable, record.notes)
    yield from map(_sentence, record.findings)
    if task.private_columns:
        yield (
            f"Kept for `export`, but never published: {listed(task.private_columns, 12)}. "
            "--keep-column adds such a column to the splits."
        )
    if any(len(finding.places) > _SHOWN_PLACES for finding in record.findings):
        yield f"The longer lists are in {path}"
