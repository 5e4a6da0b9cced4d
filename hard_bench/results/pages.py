"""Fills the templates of the static pages."""

from functools import cache
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

import hard_bench
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted

READ_ONLY = "The workspace is read-only, so no page was written. --output writes it elsewhere."


def render(package: str, template: str, **context: object) -> str:
    """Fills a file of the package's `templates/`, escaping every value so that text stays text."""
    return _environment(package).get_template(template).render(context)


def page_path(output: Path | None) -> Path | None:
    """The file that --output names, if it can be a page."""
    output = output and output.expanduser()
    if output and (output.is_dir() or output.suffix.lower() not in (".html", ".htm")):
        raise HardBenchError(f"--output takes a file that ends in .html, not {output}.")
    return output


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("hard_bench.results")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["counted"] = counted
    environment.globals["version"] = hard_bench.__version__
    return environment
