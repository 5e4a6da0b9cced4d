"""The page in a real browser, from a user's own file that is full of markup."""

import csv
import io
import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from made_up_runs import as_prompted, made_up_run, store_runs, with_variant
from simulated_runs import answers, make_run

from hard_bench.records.origin import ScoresOrigin
from hard_bench.records.scores import Scores
from hard_bench.regenerate.own_data import tasks_to_regenerate
from hard_bench.report import write
from hard_bench.sources import open_source
from hard_bench.sources.own.options import OwnOptions
from hard_bench.splits.store import write_splits

MARKUP = '"></title></svg><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{ 7*7 }}'
LABELS = ["<u>good</u>", "a & b &amp; c"]
MODEL = "<u>it's; $(a model)"


@pytest.fixture
def written(workspace, tmp_path):
    """Stores the runs, and gives the address that their page will have."""
    path = tmp_path / "notes.csv"
    with path.open("w", newline="") as file:
        rows = [
            (f"{MARKUP} {'w' * 120} {n}", LABELS[n % 2], f"t{n}", f"<u>{n % 3}") for n in range(200)
        ]
        csv.writer(file).writerows([("text", "label", "ticket", "site"), *rows])
    (task,), _ = tasks_to_regenerate(workspace, [str(path)], OwnOptions(text=["text"]))
    source = open_source(task)
    facts = {"source_rows": len(source.train), "source_fingerprint": source.fingerprint}
    origin = ScoresOrigin(
        edition="local", predictor=MARKUP, order="order verified", k=8, seed=0, **facts
    )
    loss, gradnorm = np.random.default_rng(0).random((2, len(source.train)))
    scores = Scores.of(origin, source.labels, {"loss": loss, "gradnorm": gradnorm})
    record = write_splits(workspace, source, scores)
    for shots in (4, 8):
        for run in store_runs(workspace, source, scores, shots=shots, model=MODEL):
            with_variant(run, "typos", "robustness", slice(0, 9)).write(workspace.runs_dir)
    for selection in ("random", "loss"):
        for wording in (1, 2):
            run = made_up_run(source, scores, selection, 4, wording, model=MARKUP)
            as_prompted(run, record.splits[selection], 0, wording).write(workspace.runs_dir)
    return (workspace.root / "report.html").as_uri()


def test_the_page_is_whole_and_readable(written, browser, cli, monkeypatch):
    monkeypatch.setattr(write, "MOST_PLOTS", 1)
    figures = json.loads(cli("report", "--json", "--slice", "Site").out)
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(written)

    assert not page.locator("#calibration .plot").is_visible()
    page.emulate_media(media="print")
    assert page.locator("#calibration .plot").is_visible()
    page.emulate_media(media="screen")
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")

    assert page.evaluate("window.ran") is None and page.locator("main img, main u").count() == 0
    assert (requests, errors) == ([written], [])
    for place, texts in {
        "#hard-sets": [MARKUP, *LABELS],
        "#slices": [*LABELS, "<u>2"],
        "#examples": [MARKUP],
        "#methods": [MODEL],
        "#splits": ["at least 8 prompts were too long"],
    }.items():
        assert all(text in page.inner_text(place) for text in texts)
    commands = map(shlex.split, page.locator("#fairness code").all_inner_texts())
    assert any(MODEL in words for words in commands)

    (trained,) = (r for r in figures["tasks"][0]["results"] if r["method"] == "train")
    gaps = [
        [step["selections"]["loss"]["gap"][key] for key in ("value", "low", "high")]
        for step in trained["curve"]
    ]
    shown = page.locator("#gap .plot svg").evaluate(
        "svg => new XMLSerializer().serializeToString(svg)"
    )
    np.testing.assert_allclose(read_off(shown, "loss"), 100 * np.array(gaps), atol=0.01)
    for width in (360, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_suggested_report_keeps_the_arguments(written, cli):
    arguments = ["notes", "--shots", "8", "--output", "my page.html"]
    figures = json.loads(cli("report", "--json", *arguments).out)
    command = figures["tasks"][0]["hard_set"]["toxicity"]["command"]
    assert {"notes", "--shots=8", "--output=my page.html"} <= set(shlex.split(command))


def test_the_downloads_have_the_numbers_of_the_json(written, cli, browser, monkeypatch):
    monkeypatch.setattr(write, "MOST_PLOTS", 1)
    figures = json.loads(cli("report", "--json").out)
    page = browser.new_page()
    page.goto(written)

    def download(selector):
        with page.expect_download() as started:
            page.locator(selector).click()
        return Path(started.value.path()).read_bytes()

    (trained,) = (r for r in figures["tasks"][0]["results"] if r["method"] == "train")
    sides = {
        (step["shots"], split): side
        for step in trained["curve"]
        for split, side in step["selections"].items()
    }
    table = pd.read_csv(io.BytesIO(download('[download="table-methods.csv"]')))
    table = table[table.method == MODEL].set_index(["shots", "split"])
    assert table.accuracy.to_dict() == pytest.approx({k: s["accuracy"] for k, s in sides.items()})
    gaps = [[sides[k, "loss"]["gap"][key] for key in ("value", "low", "high")] for k in (4, 8)]
    in_table = table.xs("loss", level="split")[["gap", "gap_low", "gap_high"]]
    np.testing.assert_allclose(in_table, gaps)
    latex = download('[download="table-methods.tex"]').decode()
    assert all(f"{100 * side['accuracy']:.1f}" in latex for side in sides.values())

    plot = download('[download^="plot-gaps"][download$=".svg"]')
    np.testing.assert_allclose(read_off(plot, "loss"), 100 * np.array(gaps), atol=0.01)
    assert download('[download^="plot-gaps"][download$=".pdf"]').startswith(b"%PDF")


def read_off(svg, series):
    """Each dot of a plot with the ends of its interval, by the labels on the x axis."""
    groups = {each.get("id", ""): each for each in ElementTree.fromstring(svg).findall(".//{*}g")}
    ticks = [group.find(".//{*}text") for name, group in groups.items() if name.startswith("xtick")]
    places = [float(tick.get("x")) for tick in ticks]
    scale = np.polyfit(places, [float(tick.text.replace("−", "-")) for tick in ticks], 1)
    dots = [dot.get("x") for dot in groups[f"values-{series}"].findall(".//{*}use")]
    lines = [line.get("d").split() for line in groups[f"intervals-{series}"].findall("{*}path")]
    found = [[dot, line[1], line[4]] for dot, line in zip(dots, lines, strict=True)]
    return np.polyval(scale, np.array(found, dtype=float))


def test_an_export_has_each_table_and_plot_in_two_forms(written, cli):
    cli("report", "--shots", 8, "--export", "for the paper")
    files = list(Path("for the paper").iterdir())
    for kind, suffixes in (("table", (".csv", ".tex")), ("plot", (".svg", ".pdf"))):
        first, second = ({f.stem for f in files if f.suffix == suffix} for suffix in suffixes)
        assert first == second and len(first) > 5 and all(s.startswith(kind) for s in first)
    (curve,) = Path("for the paper").glob("plot-curve*.svg")
    texts = {text.text for text in ElementTree.parse(curve).findall(".//{*}text")}
    assert {"Training rows per label", "Test accuracy (%)", "loss", "random"} <= texts


@pytest.mark.parametrize("command", ["report", "leaderboard"])
def test_twenty_tasks_are_all_in_view_on_a_phone_and_on_paper(command, workspace, cli, browser):
    accuracies = {f"task{n}": 50.5 + n for n in range(20)}
    if command == "report":
        with workspace.lock():
            for task, accuracy in accuracies.items():
                right = answers(np.arange(200) < 2 * accuracy)
                make_run("random", right, task=task).write(workspace.runs_dir)
    else:
        pd.DataFrame([{"model": "m", **accuracies}]).to_csv("scores.csv", index=False)
    cli(command, "--output", "page.html", *["--scores", "scores.csv"] * (command != "report"))
    page = browser.new_page()
    page.goto(Path("page.html").absolute().as_uri())
    in_view = """box => [...box.querySelectorAll("td")]
        .filter(cell => cell.checkVisibility() && cell.getBoundingClientRect().right <= innerWidth)
        .map(cell => cell.innerText)"""

    def lacking():
        page.evaluate(
            "async () => { for (const _ of 'abc') await new Promise(requestAnimationFrame) }"
        )
        shown = page.locator(".scroll").first.evaluate(in_view)
        return set(map(str, accuracies.values())) - set(shown)

    page.set_viewport_size({"width": 375, "height": 700})
    assert not lacking()
    # A browser announces the print while it still shows the screen. A4 leaves 688 pixels.
    page.set_viewport_size({"width": 1400, "height": 700})
    # This also waits for the new cut, which would otherwise come in the middle of the print.
    assert not lacking()
    page.evaluate("dispatchEvent(new Event('beforeprint')); watcher.disconnect()")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 700})
    assert not lacking()
