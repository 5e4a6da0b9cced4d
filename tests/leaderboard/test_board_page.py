import csv
from pathlib import Path

import pytest

MARKUP = '</script><img src=x onerror="document.title=1">{{ 7*7 }} [b]&amp;'
ROWS = [
    ("model", "a", "<i>b</i>", "throughput"),
    ("quick", 55, 65, 100),
    ("middling", 70, 70, 60),
    (MARKUP, 95, 85, 20),
]


@pytest.fixture
def visit(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith(".html") or faults.append(request.url))

    def go(path):
        page.goto(Path(path).absolute().as_uri())
        return page

    yield go
    page.close()
    assert not faults


@pytest.fixture
def page(cli, visit):
    with Path("scores.csv").open("w", newline="") as file:
        csv.writer(file).writerows(ROWS)
    words = "--scores", "scores.csv", "--random", "scores.csv", "--output", "page.html"
    assert MARKUP in cli("leaderboard", *words).out
    return visit("page.html")


def shown(page):
    rows = page.locator(".dynascore tbody tr").all()
    return [tuple(row.locator("td, th").all_text_contents()[:3]) for row in rows]


def test_the_sliders_rank_the_models_anew(page):
    first = [("1", MARKUP, "48.3"), ("2", "quick", "46.7"), ("3", "middling", "45.0")]
    assert shown(page) == first
    performance, throughput = page.get_by_role("slider").all()
    performance.fill("20")
    assert page.locator("output").all_text_contents() == ["25%", "75%"]
    assert shown(page) == [("1", "quick", "40.0"), ("2", "middling", "32.5"), ("3", MARKUP, "27.5")]
    throughput.press("Home")
    assert [score for _, _, score in shown(page)] == ["90.0", "70.0", "60.0"]
    performance.press("Home")
    assert {score for _, _, score in shown(page)} == {"–"}
    page.get_by_role("button", name="Reset").click()
    page.locator(".dynascore").get_by_text("48.3").wait_for()
    assert shown(page) == first


def test_markup_in_a_name_stays_text_and_a_phone_needs_no_sideways_scrolling(page):
    assert page.locator("img, i").count() == 0 and page.title() == "Hard-Bench leaderboard"
    assert page.get_by_role("rowheader", name=MARKUP).count() == 3
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_markup_in_the_name_of_a_team_stays_text(cli, visit, workspace):
    Path("labels.csv").write_text("id,label\n1,a\n2,b\n")
    cli("leaderboard", "submit", "labels.csv", "--holdout", "labels.csv", "--team", MARKUP)
    cli("leaderboard")
    page = visit(workspace.root / "leaderboard.html")
    assert page.get_by_role("rowheader").all_text_contents()[1:] == [MARKUP]
