"""Tables in pdfLaTeX, by the manual's recipe."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from simulated_runs import answers, comparisons_of, make_run, scored

from hard_bench.results.latex import escaped, latex_pages
from hard_bench.results.method_table import MethodTable
from hard_bench.results.splits import split_results, splits_table

TASKS = ("sst2", "cola", "mrpc", "rte", "wnli")
SPLITS = {"random": 0.9, "gradnorm": 0.4, "loss": 0.25, "learnable": 0.7}
AWKWARD = r"[a]*b_c & 5% #1 {x} ~^ \input{x} $y$ <|> --"
SYMBOLS = "α≥0.5 Λ→∞ x²₁ ±× µ Åé ßđą ﬁ ά Ο 模型 Ж 🤗 «q» ™"


@pytest.fixture
def compiled(tmp_path):
    """Sets each page in a float of a plain article, and returns the text that came out."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs LaTeX and Poppler")

    def output(*words):
        return subprocess.run(words, cwd=tmp_path, capture_output=True).stdout.decode(
            errors="replace"
        )

    def compile(pages, options=""):
        caption = (
            r"\caption{Accuracy from random and hard training rows, in two lines. " + "Word " * 9
        )
        floats = (
            f"\\begin{{table*}}\\centering\n{page}{caption}}}\\end{{table*}}" for page in pages
        )
        start = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
        (tmp_path / "t.tex").write_text("\n".join([start, *floats, r"\end{document}"]), "utf-8")
        log = output("pdflatex", "-halt-on-error", "t.tex")
        assert "Output written" in log and not re.search("Overfull|too large", log), log
        return output("pdftotext", "-layout", "t.pdf", "-")

    return compile


def runs_of(models, tasks, **spec):
    return [
        run
        for task in tasks
        for place, model in enumerate(models)
        for run in scored(
            model, {s: a - place / 8 * (a > 0.3) for s, a in SPLITS.items()}, task=task, **spec
        )
    ]


@pytest.mark.parametrize("options", ["", "twocolumn"])
def test_four_methods_on_five_tasks_fit_one_page(compiled, options):
    models = [f"bert_uncased_L-2_H-128_A-2 ({way})" for way in ("probe", "LoRA", "fine-tuned")]
    (page,) = MethodTable(comparisons_of(runs_of([*models, "mine"], TASKS))).to_latex()
    text = compiled([page], options)
    # The loss split of four methods, on five tasks and their mean.
    assert len(re.findall(r"(?<![−+\d])25\.0", text)) == 24 and "Accuracy from random" in text


def test_they_still_fit_with_the_widest_intervals_that_two_seeds_give(compiled):
    runs = [
        make_run(
            split,
            answers(np.arange(50) < (5 + 10 * place, 45 - place)[seed]),
            model=model,
            task=task,
            seed=seed,
        )
        for task in TASKS
        for place, model in enumerate("abcd")
        for split in ("random", "gradnorm", "loss")
        for seed in range(2)
    ]
    (page,) = MethodTable(comparisons_of(runs)).to_latex()
    assert "100.0" in compiled([page])


def test_a_table_that_no_page_holds_is_cut_into_floats_and_loses_nothing(compiled):
    models = [f"model {number}" for number in range(6)]
    comparisons = comparisons_of(runs_of(models, TASKS) + runs_of(models, TASKS, k=8))
    pages = MethodTable(comparisons).to_latex()
    assert len(pages) > 1 and len(re.findall(r"(?<![−+\d])25\.0", compiled(pages))) == 72
    assert compiled(latex_pages(splits_table(split_results(comparisons)))).count("gradnorm") == 60


def test_awkward_names_and_any_symbols_compile(compiled):
    text = compiled(MethodTable(comparisons_of(runs_of([AWKWARD, SYMBOLS], ["a_1"]))).to_latex())
    assert all(part in text for part in ("& 5%", "#1", "α", "≥", "∞", "[U+6A21]"))


def test_mathematical_signs_become_commands():
    assert escaped("m ≥ 1, λ=Ω") == r"m $\geq$ 1, $\lambda$=$\Omega$"
