"""Finding a user's image files: in a folder for each class, or by the names in a table."""

import os
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from hard_bench.errors import HardBenchError
from hard_bench.progress import listed
from hard_bench.sources.files.table import FileTable, cell_text, column_key
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.labels import MINUS_ONE, is_minus_one_a_class, label_order
from hard_bench.sources.own.options import OwnOptions
from hard_bench.sources.own.shards import TEST_NAMES, TRAIN_NAMES

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".heic"),
)
_SYSTEM_FILES = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir")
# The table may lie in a home folder, so the search for images near it ends here.
_MOST_SEARCHED_FILES = 200_000
_IMAGE_COLUMN = re.compile(r"(image|img|photo|picture|file)(id|name|path|file|filename|url)?|id")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def has_class_folders(root: Path) -> bool:
    """Whether the folder has the images of two or more classes, and so needs no table."""
    return sum(map(_is_class, _entries(_split_folders(root, False, Findings())[1]))) > 1


def read_image_folders(
    root: Path, with_test: bool, options: OwnOptions, findings: Findings
) -> dict[str, Callable[[], FileTable]]:
    """Readers of the training images, and of the test folder beside them if there is one."""
    root, *splits = _split_folders(root, with_test, findings)
    named = zip(("train", "test"), splits, strict=False)
    return {name: partial(_read_classes, path, root, options, findings) for name, path in named}


def _split_folders(root: Path, with_test: bool, findings: Findings) -> list[Path]:
    """The dataset's own folder, and then those that hold the training and the test classes."""
    classes = list(filter(_is_class, _entries(root)))
    nested = list(filter(_has_classes, _entries(root)))
    # An archive often unpacks into a folder inside a folder.
    is_wrapped = len(classes) == 1 and nested == classes
    used = classes if is_wrapped else _named(nested, TRAIN_NAMES) if len(classes) < 2 else []
    if not used:
        return [root, root]
    if with_test and not is_wrapped:
        used += _named(nested, TEST_NAMES)
    for path in _entries(root):
        if path.is_dir() and path not in used:
            findings.add("not_a_class", f"{_name(path, root)}/")
        elif path not in used and is_image_name(path.name):
            findings.add("unlabelled", _name(path, root))
    if is_wrapped:
        return _split_folders(classes[0], with_test, findings)
    # A split's own archive may have unpacked into `train/train`.
    return [root, *(p / p.name if _entries(p) == [p / p.name] else p for p in used)]


def _named(folders: Sequence[Path], names: Sequence[str]) -> list[Path]:
    """The folder of the split with one of these names, if any. `train` beats `train_small`."""
    plain = [path for name in names for path in folders if path.name.lower() == name]
    alike = ([path for path in folders if _split_of(path) == name] for name in names)
    found = plain[:1] or next(filter(None, alike), [])
    if len(found) > 1:
        raise HardBenchError(
            f"{found[0].parent} has several folders that could be the {names[0]} split: "
            f"{listed([path.name for path in found])}. Give the training folder itself, and the "
            "test folder with --test."
        )
    return found


def _read_classes(folder: Path, root: Path, options: OwnOptions, findings: Findings) -> FileTable:
    classes: dict[str, list[Path]] = defaultdict(list)
    loose: list[Path] = []
    for path in _entries(folder):
        if not path.is_dir():
            loose.append(path)
        elif _is_class(path):
            classes[_name(path, folder)] += _files(path)
        else:
            reason = " (rename it if it is one)" if _split_of(path) else ""
            findings.add("not_a_class", f"{_name(path, root)}/{reason}")
    if not classes:
        others = [path.name for path in loose if not is_image_name(path.name)]
        hint = f" If the data is in a table, give that file: {listed(others)}." if others else ""
        raise HardBenchError(
            f"{folder} has no class folders with images. Put each label's images in a folder of "
            f"its own, such as cats/1.jpg and dogs/1.jpg.{hint}{findings.explain()}"
        )
    if not is_minus_one_a_class(classes, folder, options):
        loose += classes.pop(MINUS_ONE, [])
    names = tuple(sorted(classes, key=label_order))
    rows: list[tuple[str, ...]] = []
    images: list[Path] = []
    for label, paths in [*enumerate(classes[name] for name in names), ("", loose)]:
        for path in paths:
            if is_image_name(path.name):
                rows.append(("", str(label), _name(path, root)))
                images.append(path)
            else:
                findings.add("not_an_image", _name(path, root))
    table = FileTable(folder, ("image", "label", "file"), rows, range(1, len(rows) + 1), "image")
    return replace(table, class_names={1: names}, images={0: images}, files=table.values(2))


def _entries(folder: Path) -> list[Path]:
    """A folder's entries in a portable order, without hidden and system files. A file has none."""
    paths = folder.iterdir() if folder.is_dir() else []
    shown = (p for p in paths if p.name[0] != "." and p.name.lower() not in _SYSTEM_FILES)
    return sorted(shown, key=lambda path: _name(path, folder))


def _files(folder: Path, must_open: bool = True, above: Sequence[Path] = ()) -> Iterator[Path]:
    real = folder.resolve()
    leads_back_up = any(each.is_relative_to(real) for each in above)
    if not leads_back_up and (must_open or os.access(folder, os.R_OK | os.X_OK)):
        for path in _entries(folder):
            yield from _files(path, must_open, [*above, real]) if os.path.isdir(path) else [path]  # noqa: PTH112


def _split_of(folder: Path) -> str | None:
    """The split that a folder's name stands for, if any.

    `train_set` is a split if it holds class folders. `train_station` with images is a class.
    """
    words = re.split(r"[\s_-]+", folder.name.lower())
    split = next((word for word in words if word in (*TRAIN_NAMES, *TEST_NAMES)), None)
    return split if split and (len(words) == 1 or _has_classes(folder)) else None


def _is_class(path: Path) -> bool:
    return _has_images(path) and not _split_of(path)


def _has_classes(folder: Path) -> bool:
    return any(_has_images(path) for path in _entries(folder) if not is_image_name(path.name))


def _has_images(path: Path) -> bool:
    return path.is_dir() and any(is_image_name(file.name) for file in _files(path))


def _name(path: Path, root: Path) -> str:
    """A file's path as the same valid text on every system.

    macOS stores an accent apart from its letter, and Linux allows bytes that are no text.
    """
    return unicodedata.normalize("NFC", cell_text("/".join(path.parts[len(root.parts) :])))


class _ImageIndex:
    """The images among some files, by their names with and without the extension."""

    def __init__(self, folder: Path, files: Iterable[Path]) -> None:
        self._folder = folder
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in files:
            if is_image_name(path.name):
                for key in {_key(path.name), _key(path.stem)}:
                    self._by_name[key].append(path)

    def find(self, cell: str) -> list[Path]:
        """The images of that name, as far as the folders in the cell agree with theirs."""
        *folders, name = _parts(cell)

        def agrees(path: Path) -> bool:
            own = path.parent.relative_to(self._folder).parts
            return all(_key(a) == _key(b) for a, b in zip(own[::-1], folders[::-1], strict=False))

        found = [path for path in self._by_name.get(_key(name), ()) if agrees(path)]
        exact = [path for path in found if path.parent == self._folder.joinpath(*folders)]
        return exact or found

    def has_most(self, cells: Sequence[str]) -> bool:
        """Whether most cells name an image, and not the same few, as labels would."""
        return 2 * sum(bool(self.find(cell)) for cell in set(cells)) > len(cells)


def with_images_in(table: FileTable, folder: Path, options: OwnOptions) -> FileTable:
    """The table with the files below `folder` as the images of the column that names them."""
    if not folder.is_dir():
        raise HardBenchError(f"There is no folder {folder}. Check --images.")
    index = _ImageIndex(folder, _files(folder, must_open=False))
    label = table.find(options.label or "label")
    chosen = table.require_each(options.text or ())
    among = chosen or [i for i in range(len(table.header)) if i != label]
    fitting = [i for i in among if index.has_most(table.sample(i))]
    # A row number may fit the names of files by chance, and a whole name cannot.
    whole = [i for i in fitting if is_image_name(table.sample(i)[0])]
    columns = whole or fitting or [i for i in chosen if any(map(index.find, table.sample(i)))]
    if len(columns) != 1:
        fault = "several columns" if columns else "no column"
        raise HardBenchError(
            f"{table.path} has {fault} whose values are mostly names of images in {folder}. "
            f"{table.column_list} Check --images, or name the column with --text."
        )
    images: list[Path | None] = []
    for row, cell in enumerate(table.values(columns[0])):
        found = index.find(cell) if cell.strip() else []
        if len(found) > 1 and len({path.resolve() for path in found}) > 1:
            raise HardBenchError(
                f"{table.where(row)} names {listed([cell])}, which fits several images: "
                f"{listed(found)}. Give --images the one folder that is meant, or write each "
                "image's path and extension in the table."
            )
        # A file that is not there is left out and named, like any that cannot be read.
        images.append(found[0] if found else folder / _parts(cell)[-1] if cell.strip() else None)
    return replace(table, images={columns[0]: images})


def images_in(table: FileTable, column: int) -> Sequence[bytes | Path | None]:
    """The images that a column holds, or names by their paths from the table's folder."""
    if column in table.images:
        return table.images[column]
    names = [cell.strip().replace("\\", "/") for cell in table.values(column)]
    images = [table.path.parent / name if name else None for name in names]
    there = [os.path.isfile(image) for image in images if image]  # noqa: PTH113 (it never raises)
    if 2 * sum(there) < len(there):
        raise HardBenchError(
            f"{table.path} names images in {table.header[column]}, but most are not at those "
            f"paths from its folder. Say where they are with --images FOLDER."
        )
    return images


def require_texts(table: FileTable, column: int, is_chosen: bool) -> None:
    """Keeps the names of images from becoming the texts of a task."""
    cells, name = table.sample(column), table.header[column]
    if 2 * sum(len(cell.split()) <= 3 for cell in set(cells)) <= len(cells):
        return
    if _names_images_nearby(table, column):
        fix = "move the table away from those images"
    elif _looks_like_names(table, column) and not is_chosen:
        fix = f"add --text {shlex.quote(name)}"
    else:
        return
    raise HardBenchError(
        f"{table.path} seems to have ids or names of files in {name}, such as {listed(cells[:1])}, "
        f"and no texts. If they name images, add --images FOLDER. If they are the texts, {fix}."
    )


def images_hint(table: FileTable, columns: Sequence[int]) -> str:
    """For an error: how to go on if a column names images. Empty, if nothing speaks for that."""
    names = [table.header[i] for i in columns if _looks_like_names(table, i)]
    return f"Only if {names[0]} names image files, add --images FOLDER." if names else ""


def _looks_like_names(table: FileTable, column: int) -> bool:
    cells = table.sample(column)
    have_suffixes = 2 * sum(is_image_name(_parts(cell)[-1]) for cell in cells) > len(cells)
    return have_suffixes or bool(_IMAGE_COLUMN.fullmatch(column_key(table.header[column])))


def _names_images_nearby(table: FileTable, column: int) -> bool:
    root = table.path.parent
    index = _ImageIndex(root, islice(_files(root, must_open=False), _MOST_SEARCHED_FILES))
    return index.has_most([_parts(cell)[-1] for cell in table.sample(column)[:200]])


def _parts(cell: str) -> list[str]:
    """The folders and the name in a path from any system, or in a web address."""
    path = cell.strip()
    if "://" in path:
        path = unquote(re.split(r"[?#]", path)[0])
    return [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")] or [""]


def _key(name: str) -> str:
    """A spreadsheet drops the zeros of 0042, and some systems ignore case."""
    key = unicodedata.normalize("NFC", name).casefold()
    return key.lstrip("0") or "0" if key.isdecimal() else key
