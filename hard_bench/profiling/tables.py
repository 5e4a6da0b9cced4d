"""A profile's figures in words, tables and plots."""

from collections.abc import Iterator

from hard_bench.progress import counted
from hard_bench.results.estimates import SHARE, Estimate
from hard_bench.results.plots import Plot
from hard_bench.results.tables import Cell, Json, Marked, Number, Row, Table

LEGEND = (
    "Impact is (original − masked) / (original − chance): 1 means down to chance. `controls` "
    "says that a mask clearly hurts more than its least important weights and every random mask, "
    "and `other masks` that it also hurts more than the other abilities' do on average. Verdicts "
    "allow for the number of abilities; intervals do not."
)


def profile_text(figures: Json) -> str:
    parts = [f"{figures['model']}: {mask_size(figures)}"]
    parts += [table.to_text() for table in mask_tables(figures)]
    return "\n\n".join(filter(None, [*parts, "\n".join(findings(figures))]))


def mask_size(figures: Json) -> str:
    share = figures["zeroed"] / figures["parameters"]
    size = f"a mask zeroes {counted(figures['zeroed'], 'weight')}, {100 * share:.4g}% of the model"
    if figures["spares_shared"]:
        size += ", and spares those that most abilities share"
    return size


def _task_title(task: Json) -> str:
    """Names all in which two stored runs of one task can differ."""
    shots = [] if task["shots"] is None else [counted(task["shots"], "shot")]
    k = [] if task["k"] is None else [f"k {task['k']}"]
    marks = [*k, *shots, counted(task["rows"], "row"), task["metric"]]
    return f"{task['name']} ({', '.join(marks)})"


def _beside_chance(task: Json) -> str:
    score, chance, constant = (SHARE.text(task[k]) for k in ("score", "chance", "best_constant"))
    if task["above_chance"]:
        return f"{score}%, where chance is {chance}%"
    if task["score"] > task["chance"] and task["best_constant"] > task["chance"] + 0.005:
        return f"{score}% is not clearly above the {constant}% of always giving one answer"
    return f"{score}% is not clearly above chance, {chance}%"


def findings(figures: Json) -> Iterator[str]:
    """What exceeds noise, a sentence at a time."""
    counts = figures["impacts"]
    if counts["defined"]:
        yield (
            f"Impacts that exceed their controls: {counts['exceed_controls']} of "
            f"{counts['defined']}. That also exceed the other masks': "
            f"{counts['exceed_other_masks']}."
        )
    if counts["undefined"]:
        yield f"Impacts left undefined, with no clear lead over chance: {counts['undefined']}."
    pairs = [pair["differences"] or {} for pair in figures["hard_beside_random"]]
    if gaps := [gap.bold for pair in pairs for gap in pair.values()]:
        yield f"Impacts that clearly differ between hard and random: {sum(gaps)} of {len(gaps)}."
    shares = [s for at, row in enumerate(figures["overlap"]["shares"]) for s in row[:at]]
    if shares:
        ends = dict.fromkeys(f"{SHARE.text(share)}%" for share in (min(shares), max(shares)))
        chance = f"{100 * figures['overlap']['chance']:.2g}%"
        yield f"Two masks share {' to '.join(ends)} of their weights; random ones would {chance}."
    checks = {n: each for n, each in figures["held_out"].items() if each["specific"] is not None}
    if checks:
        specific = [name for name, each in checks.items() if each["specific"]]
        named = f" ({', '.join(specific)})" if specific else ""
        able = sum(each["above_chance"] for each in checks.values())
        yield (
            f"Masks that clearly hurt their own ability most, on held-out items: {len(specific)} "
            f"of {len(checks)}{named}. The model is clearly above chance on {able} of these sets."
        )
    else:
        yield "No mask was checked on held-out items, so none is known to be its ability's own."


def mask_tables(figures: Json) -> list[Table]:
    """Each mask's effect on each task, and how that differs between hard and random tasks."""
    masks: list[Row] = []
    for task in figures["tasks"]:
        heading = {"task": f"{_task_title(task)}: {_beside_chance(task)}"}
        for name, cell in _masks(task).items():
            least = cell.get("least_important")
            row = {"mask": name, task["metric"]: Number(cell["score"]), "impact": _impact(cell)}
            row["exceeds"] = _exceeds(cell)
            row["least important", task["metric"]] = least and Number(least["score"])
            row["least important", "impact"] = least and _impact(least)
            masks.append(heading | row)
    differences: list[Row] = []
    for title, found in _pairs(figures):
        for name, gap in found.items():
            verdict = "yes" if gap.bold else "no"
            differences.append(
                {"tasks": title, "mask": name, "impact": gap, "exceeds noise": verdict}
            )
        if not found:
            differences.append(
                {"tasks": title, "mask": "undefined: one is not clearly above chance"}
            )
    return [
        Table("masks", masks, [LEGEND], 1),
        Table("hard beside random", differences, headings=1),
    ]


def heat_maps(figures: Json) -> list[Table]:
    """The impacts, the overlap between the masks, and their effects on held-out items."""
    tasks, names = figures["tasks"], [ability["name"] for ability in figures["abilities"]]
    impacts = [
        {"mask": mask} | {("", _task_title(t)): _impact(_masks(t)[mask]) for t in tasks}
        for mask in _masks(tasks[0])
    ]
    overlap = [
        {"mask": name}
        | {
            ("", other): Marked(Number(share), shade=share) if other != name else None
            for other, share in zip(names, shares, strict=True)
        }
        for name, shares in zip(names, figures["overlap"]["shares"], strict=True)
    ]
    largest = max(
        [0.1, *(d.value for own in figures["held_out"].values() for d in own["drops"].values())]
    )
    held_out = [
        {"items of": name, "no mask": Number(own["probability"])}
        | {
            ("", mask): Marked(drop, mask == name and bool(own["specific"]), drop.value / largest)
            for mask, drop in own["drops"].items()
        }
        for name, own in figures["held_out"].items()
    ]
    of_overlap = (
        "The percentage of its weights that a mask shares with another. Masks that share many "
        "cannot tell their abilities apart."
    )
    of_held_out = (
        "Each column is a mask, and a cell is the fall in the right choice's probability. An "
        "ability's own mask should lead its row and its column, and is bold if it clearly does."
    )
    return [
        Table("impacts", impacts, ["An impact in bold exceeds every control."]),
        Table("overlap between masks", overlap if len(names) > 1 else [], [of_overlap]),
        Table("held-out items", held_out, [of_held_out]),
    ]


def difference_plots(figures: Json) -> list[Plot]:
    return [
        Plot(
            f"{figures['model']}: {title}",
            "Difference in impact",
            "Ability",
            {"hard minus random": [(at, gap.figure) for at, gap in enumerate(found.values())]},
            list(found),
            guide=[(0, Estimate(0))],
        )
        for title, found in _pairs(figures)
        if found
    ]


def _masks(task: Json) -> Json:
    controls = enumerate(task["random_weights"], start=1)
    return task["abilities"] | {f"random {number}": cell for number, cell in controls}


def _pairs(figures: Json) -> Iterator[tuple[str, Json]]:
    for pair in figures["hard_beside_random"]:
        hard, random = (figures["tasks"][pair[side]] for side in ("hard", "random"))
        yield f"{_task_title(hard)} minus {random['name']}", pair["differences"] or {}


def _impact(cell: Json) -> Cell:
    if (impact := cell["impact"]) is None:
        return "undefined"
    return Marked(impact, bool(cell.get("exceeds_controls")), impact.value)


def _exceeds(cell: Json) -> str | None:
    if cell.get("exceeds_controls") is None:
        return None
    if cell["exceeds_other_masks"]:
        return "other masks"
    return "controls" if cell["exceeds_controls"] else "no"
