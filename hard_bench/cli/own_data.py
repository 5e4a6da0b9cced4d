"""The options of `hard-bench regenerate` that say how to read a user's own data."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import typer


def _option(flag: str, text: str, **more: Any) -> Any:
    return typer.Option(flag, help=f"For your own data: {text}", **more)


@dataclass(frozen=True)
class ReadingFlags:
    """A flag for each field of `OwnOptions`."""

    name: Annotated[
        str | None,
        _option("--name", "the task's name.", metavar="NAME", show_default="the file's name"),
    ] = None
    text: Annotated[
        list[str] | None,
        _option("--text", "the column of texts or images. Give two for pairs.", metavar="COLUMN"),
    ] = None
    label: Annotated[str | None, _option("--label", "the column of labels.", metavar="COLUMN")] = (
        None
    )
    completion: Annotated[
        str | None,
        _option(
            "--completion",
            "the column of answers, for a language model. --text then names the prompts.",
            metavar="COLUMN",
        ),
    ] = None
    test: Annotated[
        str | None,
        _option(
            "--test",
            "the test set, as a file, a folder, a sheet or a Hub split.",
            metavar="SOURCE",
            show_default="the dataset's own test set, or a held-out fifth of the rows",
        ),
    ] = None
    sheet: Annotated[str | None, _option("--sheet", "the sheet of a workbook.", metavar="NAME")] = (
        None
    )
    encoding: Annotated[
        str | None,
        _option(
            "--encoding",
            "a text file's encoding, such as cp1252.",
            metavar="NAME",
            show_default="detected",
        ),
    ] = None
    separator: Annotated[
        str | None,
        _option(
            "--separator",
            "the character between a text file's cells.",
            metavar="CHARACTER",
            show_default="detected",
        ),
    ] = None
    quoting: Annotated[
        Literal["csv", "none"] | None,
        _option(
            "--quoting",
            'whether a " at the start of a cell encloses it, as in CSV, or is part of its text.',
            show_default="the one that fits",
        ),
    ] = None
    line_format: Annotated[
        str | None,
        _option(
            "--line-format",
            "the layout of lines that are not CSV, such as '__label__{label} {text}'.",
            metavar="FORMAT",
        ),
    ] = None
    images: Annotated[
        str | None,
        _option(
            "--images",
            "the folder of the images that a table names.",
            metavar="FOLDER",
            show_default="the table's folder",
        ),
    ] = None
    keep_minus_one: Annotated[
        bool, _option("--keep-minus-one", "treat the label -1 as a class, not as a missing label.")
    ] = False
    drop_minus_one: Annotated[
        bool, _option("--drop-minus-one", "treat the label -1 as a missing label, not as a class.")
    ] = False
    labels_are_classes: Annotated[
        bool,
        _option(
            "--labels-are-classes",
            "take each label for one class, though they look like scores or like several labels.",
        ),
    ] = False
    answer_style: Annotated[
        Literal["name", "text", "letter", "from-0", "from-1"] | None,
        _option(
            "--answer-style",
            "how an answer names the right choice: by its name, text, letter or position.",
            show_default="the one that fits",
        ),
    ] = None
    subset: Annotated[
        str | None,
        _option("--subset", "the config of a Hub dataset, or of lm_eval:TASK's.", metavar="NAME"),
    ] = None
    include_path: Annotated[
        str | None,
        typer.Option(
            "--include-path",
            help="A folder of your own task files, for lm_eval:TASK.",
            metavar="FOLDER",
        ),
    ] = None
    keep: Annotated[
        list[str] | None,
        _option(
            "--keep-column",
            "another column to keep in the splits. Repeat it, or use commas.",
            metavar="COLUMN",
        ),
    ] = None
    replace: Annotated[
        bool, _option("--replace", "replace a different dataset of the same name.")
    ] = False
