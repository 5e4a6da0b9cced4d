"""A profile in the report, in a real browser."""

import json
import shutil

from planted import colours, write_task

from hard_bench.records.profiles import Profile, profile_paths

MARKUP = '"><img src=x onerror="window.ran=1">{{ 7*7 }}'


def test_the_heat_map_shows_the_impacts_and_keeps_text_as_text(
    profile, planted, cli, workspace, browser, tmp_path
):
    tasks = shutil.copytree(planted.tasks, tmp_path / "tasks")
    rows = colours()
    write_task(tasks, "blind", [row | {"question": "the lamp"} for row in rows])
    own = {"title": MARKUP, "origin": MARKUP, "items": rows}
    (tmp_path / "hue.json").write_text(json.dumps(own))
    model = shutil.copytree(planted.model, tmp_path / MARKUP)
    profile(
        *("--tasks", "hardbench_sst2_hardtest,colours,blind", "--include-path", tasks),
        *("--diagnostics", tmp_path / "hue.json", "--model", model),
    )
    figures = json.loads(cli("report", "--json").out)
    counts = {"defined": 9, "undefined": 3, "exceed_controls": 4}
    assert counts.items() <= figures["profiles"][0]["impacts"].items()

    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.goto((workspace.root / "report.html").as_uri())
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    section = page.locator("#profiles")
    assert (page.evaluate("window.ran"), section.locator("img").count(), errors) == (None, 0, [])
    assert section.inner_text().count(MARKUP) >= 2

    def cells(rows):
        return [
            [text.split()[0] for text in row.locator("td").all_inner_texts() if text]
            for row in section.locator(rows).all()
        ]

    assert cells("[data-table=impacts] tbody tr") == [
        ["0.00", "0.00", "1.00", "undefined"],
        ["1.00", "1.00", "0.00", "undefined"],
        ["0.00", "0.00", "1.00", "undefined"],
        *[["0.00", "0.00", "0.00", "undefined"]] * 3,
    ]
    assert cells("[data-table^=overlap] tbody tr") == [
        ["0.0", "100.0"],
        ["0.0", "0.0"],
        ["100.0", "0.0"],
    ]
    assert "The set of colour has 8 items" in section.inner_text()
    tones = section.locator("[data-table=impacts] tr:has-text('feeling') td").evaluate_all(
        "all => all.map(each => getComputedStyle(each).backgroundColor)"
    )
    assert tones[0] == tones[1] != tones[2]
    for width in (360, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_profile_that_is_stale_or_damaged_is_named_and_spoils_nothing(profile, cli, workspace):
    profile("--tasks", "hardbench_sst2,colours", "--held-out", 0, "--random-masks", 1)

    def shown(*tasks):
        (found,) = json.loads(cli("report", *tasks, "--json").out)["profiles"]
        return found

    assert [task["name"] for task in shown("sst2")["tasks"]] == ["hardbench_sst2"]
    (path,) = profile_paths(workspace)
    ours, other = Profile.read(path).tasks
    stale = ours.selection.model_copy(update={"scores_fingerprint": "older"})
    tasks = ours.model_copy(update={"selection": stale}), other
    Profile.read(path).model_copy(update={"tasks": tasks}).write(path)
    found = shown()
    assert ([task["name"] for task in found["tasks"]], found["replaced"]) == (
        ["colours"],
        ["hardbench_sst2"],
    )
    path.write_text("{")
    assert path.name in shown()["reason"]


def test_a_workspace_that_holds_only_a_profile_gets_a_report(cli, planted, workspace):
    cli("profile", *planted.flags, "--tasks", "colours", "--held-out", 0, "--home", workspace.root)
    assert "exceed their controls: 1 of 2" in cli("report").out
    assert 'id="profiles"' in (workspace.root / "report.html").read_text()
