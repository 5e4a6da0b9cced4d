"""The report's sections on what `rounds` and `profile` have stored."""

from collections.abc import Sequence
from dataclasses import replace

from hard_bench.errors import HardBenchError
from hard_bench.experiments.task_data import TaskData
from hard_bench.profiling import tables as profiling
from hard_bench.profiling.summary import profile_figures
from hard_bench.progress import counted
from hard_bench.records.profiles import Profile, TaskRows, profile_paths
from hard_bench.records.rounds import stored_rounds
from hard_bench.records.workspace import Workspace
from hard_bench.report.commands import ReportCommands
from hard_bench.report.parts import Part, Section, not_measured
from hard_bench.rounds.figures import round_plots, round_tables
from hard_bench.rounds.findings import summarize_rounds
from hard_bench.rounds.written import writing_figures
from hard_bench.splits.rounds import basis_of

_ROUNDS = (
    "Round 0 is a random start, and each later round has the rows that the models trained so far "
    "find hardest. Those models fail on it by construction, so its error is that of judges: other "
    "models, trained on random rows."
)
_PROFILES = (
    "A mask zeroes the weights that matter most to one ability's diagnostic set. Its impact is the "
    "share of the model's lead over chance that this takes from a task: 0 is none, and 1 is all."
)


def study_figures(section: Section) -> Part:
    """A study for the JSON: what its own command prints, without the page's tables and plots."""
    ((_, part),) = section.parts
    return replace(part, tables=(), plots=())


def rounds_section(data: TaskData, commands: ReportCommands) -> Section | None:
    """A task's rounds, or None if it has never had any."""

    def section(part: Part, finding: str = "") -> Section:
        parts = [(data.title, part)]
        return Section("rounds", data.title, _ROUNDS, parts, finding, True, data.name)

    try:
        if not (data.record and (rounds := stored_rounds(commands.workspace, data.name))):
            return None
        if rounds.basis != basis_of(data.record):
            reason = "Its rounds were made on other data than it has now."
            return section(not_measured(reason, commands.plain("rounds", data.name, "--restart")))
        summary = summarize_rounds(rounds, writing_figures(commands.workspace, data.record.task))
    except HardBenchError as error:
        return section(not_measured(str(error)))
    findings = [f"{each.headline} {each.evidence}" for each in summary.findings]
    part = Part(
        round_tables(summary.rounds),
        round_plots(data.title, summary.rounds, summary.noise_finder.base_rate),
        figures=summary.to_dict(),
        findings=[summary.title, *findings, *summary.writing],
        notes=[*summary.notes, f"Suspects come from {summary.noise_finder.method}."],
    )
    return section(part, summary.findings[0].headline if summary.findings else "")


def profile_sections(
    workspace: Workspace, tasks: Sequence[TaskData], only_these: bool
) -> list[Section]:
    """Each stored profile, without its tasks whose splits have been replaced."""
    scores = {data.name: data.record and data.record.scores_fingerprint for data in tasks}

    def is_wanted(task: TaskRows) -> bool:
        return not only_these or bool(task.selection and task.selection.task in scores)

    def is_replaced(task: TaskRows) -> bool:
        used = task.selection
        return bool(used and scores.get(used.task) not in (None, used.scores_fingerprint))

    def section(title: str, part: Part, finding: str = "") -> Section:
        return Section("profiles", title, _PROFILES, [(title, part)], finding, True, title)

    profiles, sections, damaged = [], [], []
    for path in profile_paths(workspace):
        try:
            profiles.append(Profile.read(path))
        except HardBenchError as error:
            damaged.append(section(path.name, not_measured(str(error))))
    for profile in sorted(profiles, key=lambda p: (p.spec.model, -p.spec.zeroed, p.date)):
        wanted, model = list(filter(is_wanted, profile.tasks)), profile.spec.model
        replaced = list(dict.fromkeys(task.name for task in wanted if is_replaced(task)))
        reason = f"The splits of {', '.join(replaced)} have been replaced since its profile."
        if current := tuple(task for task in wanted if not is_replaced(task)):
            figures = profile_figures(profile.model_copy(update={"tasks": current}))
            findings = list(profiling.findings(figures))
            part = Part(
                [*profiling.heat_maps(figures), *profiling.mask_tables(figures)],
                profiling.difference_plots(figures),
                figures={**figures, "findings": findings, "replaced": replaced},
                findings=[f"Here {profiling.mask_size(figures)}.", *findings[1:]],
                notes=[
                    f"The set of {each.name} has {counted(each.items, 'item')}. {each.origin}"
                    for each in profile.spec.abilities
                ],
                rest=not_measured(reason) if replaced else None,
            )
            sections.append(section(model, part, findings[0]))
        elif replaced:
            sections.append(section(model, not_measured(reason)))
    return sections + damaged
