"""Making a finished run a task's local edition. After a crash, every step can be done again."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hard_bench.catalog import LOGIT_SCORES, SCORES
from hard_bench.errors import HardBenchError, warn
from hard_bench.kinds import kind_of
from hard_bench.models.names import locate_path
from hard_bench.records.files import discard, move, remove_drafts, write_bytes
from hard_bench.records.judgements import Judgements
from hard_bench.records.origin import ScoresOrigin
from hard_bench.records.scores import IFD, PredictorFolder, Scores, ScoresHeader
from hard_bench.records.splits import TaskRecord
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import PREVIOUS, Workspace
from hard_bench.regenerate.predictor import saved_predictor
from hard_bench.regenerate.settings import PredictorSettings, training_key, work_key
from hard_bench.sources import Source
from hard_bench.sources.own.store import drop_other_imports
from hard_bench.splits.plan import has_completions
from hard_bench.splits.store import active_record, splits_lock, write_splits

_TIED_SHARE_WORTH_A_WARNING = 0.1


class LocalEdition:
    """The edition that some settings give a source: whether it is made already, and storing it."""

    def __init__(self, workspace: Workspace, source: Source, settings: PredictorSettings) -> None:
        self.workspace, self.source, self.settings = workspace, source, settings
        self.task, self._origin = source.task, settings.origin(source)
        self.path = workspace.scores_path(self.task.name, "local")
        self.previous_path = workspace.scores_path(self.task.name, PREVIOUS)
        self._kept_predictor = workspace.predictor_dir(self.task.name)
        key = training_key(self._origin, self.task)
        self.work_folder = workspace.unfinished_dir(f"{self.task.name}-{key}")

    def finished_scores(self) -> Scores | None:
        """The local scores, if an earlier run did this very work, and its predictor is there."""
        # The header decides, so that a million rows are read only where they are of use.
        header, task = ScoresHeader.peek(self.path), self.task
        if not (header and self._is_same_work(header.origin) and (stored := self._stored())):
            return None
        expected = {*self.settings.functions, *(LOGIT_SCORES if kind_of(task).has_accuracy else ())}
        if not self.settings.options.loss_only:
            expected.update(SCORES)
        if not expected <= set(stored.names):
            return None
        # A fingerprint has the labels' ids, but a predictor goes by their names and their number.
        active = active_record(self.workspace, task, quietly=True)
        if active and (active.task.labels, active.task.image) != (task.labels, task.image):
            return None
        if not self.settings.recipe.epochs:
            return stored
        if not (trained := self.trained_predictor(stored)):
            return None
        # Scores that a user has put back from `previous` are not the kept predictor's.
        needed = stored.origin.trained_identity
        is_other = self.lacks_ifd(stored) and locate_path(str(trained)).identity != needed
        return None if is_other else stored

    def lacks_ifd(self, scores: Scores) -> bool:
        """Whether a learnable split of completions is to be made, which these cannot give yet."""
        active = active_record(self.workspace, self.task, quietly=True)
        is_wanted = self.settings.options.splits.makes_learnable(active)
        return is_wanted and has_completions(self.task) and not scores.has_ifd

    def trained_predictor(self, scores: Scores) -> Path | None:
        """The folder of the first predictor of these scores, if it was trained and is there."""
        if not self.settings.recipe.epochs:
            return None
        kept = self._kept_predictor if self._kept_predictor.is_dir() else None
        return self._waiting_predictor(scores) or kept

    def mark_finished(self, scores: Scores) -> None:
        """Marks the work that gave `scores`. `install` leaves the rest, which is unfinished."""
        for seed in self.settings.seeds:
            write_bytes(saved_predictor(self.work_folder, seed).with_name(_mark(scores)), b"")

    def install(self, scores: Scores, judgements: Judgements | None) -> TaskRecord:
        """Stores the scores, the splits and the first predictor, then removes the work.

        `judgements` were made before training, while the active splits still rested on others.
        """
        workspace, name = self.workspace, self.task.name
        options = self.settings.options.splits
        # A later `build --edition local` returns to this k.
        scores = replace(scores, origin=scores.origin.model_copy(update={"k": self._origin.k}))
        if judgements:
            with workspace.lock(f"judgements-{name}"):
                judgements.write(workspace.judgements_path(name))
        with splits_lock(workspace, self.source, scores, options):
            written = (self.path, self.previous_path, self._kept_predictor)
            for target in (workspace.card_path, workspace.record_path(name), *written):
                remove_drafts(target.parent, f".{target.name}.*")
            # The scores that are about to be replaced may have taken hours.
            if (stored := self._stored()) and _mark(stored) != _mark(scores):
                write_bytes(self.previous_path, self.path.read_bytes())
            if folder := self.settings.checkpoint.folder:
                note = PredictorFolder(label=scores.origin.predictor, path=folder)
                note.write(workspace.predictor_folder_path(name))
            record = write_splits(workspace, self.source, scores, options)
            if self.task.stored_in:
                drop_other_imports(workspace, self.task)
            if predictor := self._waiting_predictor(scores):
                try:
                    move(predictor, self._kept_predictor)
                except OSError as error:
                    raise HardBenchError(
                        f"Cannot write {self._kept_predictor}: {error.strerror}. Mend that, and "
                        "run the command again: the splits are stored, and the predictor is kept."
                    ) from error
        _discard_work(self.work_folder, scores)
        for score in filter(record.splits.__contains__, scores.names):
            _warn_of_ties(scores, score, record)
        return record

    def _is_same_work(self, stored: ScoresOrigin) -> bool:
        """Whether the work is known to give scores of that origin again.

        What a user's function reads and calls cannot be known, so the user must vouch for it.
        """
        settings, apart = self.settings, ("predictor_identity", "functions", "loss_only")
        return (
            (settings.options.reuse or not settings.functions)
            and settings.checkpoint.is_same(stored.predictor, stored.predictor_identity)
            and work_key(stored, *apart) == work_key(self._origin, *apart)
        )

    def _stored(self) -> Scores | None:
        with suppress(DamagedError):
            return Scores.read(self.path)
        return None

    def _waiting_predictor(self, scores: Scores) -> Path | None:
        predictor = saved_predictor(self.work_folder, scores.origin.seed)
        gave_them = predictor.is_dir() and predictor.with_name(_mark(scores)).is_file()
        return predictor if gave_them else None


def _mark(scores: Scores) -> str:
    """Names a predictor's scores, which are the same ones once IFD is added to them."""
    if scores.has_ifd:
        scores = replace(scores, table=scores.table.drop_columns(IFD))
    return f"gave-{scores.fingerprint}"


def _discard_work(folder: Path, scores: Scores) -> None:
    remove_drafts(folder)
    for mark in list(folder.glob(f"*/{_mark(scores)}")):
        discard(mark.parent)
    if scores.has_ifd:
        discard(folder / IFD)
    with suppress(OSError):  # It stays if it holds other work.
        folder.rmdir()


def _warn_of_ties(scores: Scores, name: str, record: TaskRecord) -> None:
    rows, values, labels = np.array(record.splits[name].rows), scores.values(name), scores.labels
    best_left_out = np.full(len(record.source_label_counts), -np.inf)
    np.fmax.at(best_left_out, np.delete(labels, rows), np.delete(values, rows))
    tied = int((values[rows] == best_left_out[labels[rows]]).sum())
    if tied > _TIED_SHARE_WORTH_A_WARNING * len(rows):
        advice = " More --epochs tell more rows apart." if name == "forgetting" else ""
        warn(
            f"{record.task.name}_{name}: {tied:,} of its {len(rows):,} rows tie with rows that "
            f"are left out, and were chosen for coming first in the data.{advice}"
        )
