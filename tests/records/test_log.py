import pytest

from hard_bench import HardBenchError
from hard_bench.records.versioned import Record, append_records, read_records


class Note(Record):
    text: str


def texts(path):
    return [note.text for note in read_records(path, Note)]


def test_a_log_that_is_cut_at_any_byte_keeps_its_whole_lines_and_takes_more(tmp_path):
    path = tmp_path / "log.jsonl"
    append_records(path, [Note(text="één\n\u2028")])
    first = path.stat().st_size
    append_records(path, [Note(text="twée")])
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        kept = ["één\n\u2028"] * (size >= first - 1) + ["twée"] * (size >= len(whole) - 1)
        assert texts(path) == kept
        append_records(path, [Note(text="more")])
        assert texts(path) == [*kept, "more"]


def test_an_editor_s_line_ends_change_nothing_and_damage_is_named_by_line(tmp_path):
    path = tmp_path / "log.jsonl"
    assert texts(path) == []
    append_records(path, [Note(text="a"), Note(text="b")])
    clean = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n\r\n"))
    assert texts(path) == ["a", "b"]
    path.write_bytes(clean + b"<<<<<<<\n" + clean)
    with pytest.raises(HardBenchError, match=r"line 3, is damaged.*keep the file"):
        texts(path)
