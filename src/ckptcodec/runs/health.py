"""Which saves of a run are sound, where it diverged, and so which one to resume from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import part_of
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, UnavailableError, message_of
from ckptcodec.runs.scan import Run, Save
from ckptcodec.storage.store import StorePath
from ckptcodec.tools.stats import stats_of
from ckptcodec.tools.verify import OF_THE_MODEL, Problem, VerifyReport, verify_at
from ckptcodec.variables.table import Variables


class Checked(NamedTuple):
    save: Save
    report: VerifyReport
    #: Its format's name, if it has no checksums.
    unchecked_format: str | None = None


@dataclass
class _Known:
    """What has been learnt of one save, while its files stay as they were."""

    version: object
    is_complete: bool | None = None
    checked: Checked | None = None
    #: The floating tensors that training depends on, each with whether it is a weight with a shape.
    watched: dict[str, bool] | None = None
    #: How many NaNs and Infs each has, as far as they have been read.
    non_finite: dict[str, int] = field(default_factory=dict)
    with_nan: set[str] = field(default_factory=set)

    def add(self, counts: Iterable[tuple[str, int, int]]) -> None:
        """Each item is a key, and its numbers of NaNs and of Infs."""
        for key, nans, infs in counts:
            self.non_finite[key] = nans + infs
            self.with_nan.update([key] if nans else ())


class Health:
    """It reads no more than each question needs, and remembers the answers."""

    def __init__(self, options: RunOptions | None = None) -> None:
        self._options = options or RunOptions()
        self._known: dict[StorePath, _Known] = {}

    def is_complete(self, save: Save) -> bool:
        known = self._of(save)
        known.is_complete = known.is_complete or save.is_complete()
        return known.is_complete

    def is_sound(self, save: Save) -> bool:
        """A fault of its graph does not count: training resumes from the weights alone."""
        report = self.check(save, replace(self._options, progress=None)).report
        return all(each.kind == OF_THE_MODEL for each in report.problems)

    def check(self, save: Save, options: RunOptions) -> Checked:
        known = self._of(save)
        if known.checked is None:
            try:
                opened, report = verify_at(save.path, options)
                known.checked = Checked(
                    save, report, None if opened.has_checksums else opened.format.name
                )
            except UnavailableError:
                raise
            except CheckpointNotFoundError as error:  # an empty folder, or one that has just gone
                problem = Problem(
                    error.kind or "absent", str(save.path), None, None, message_of(error)
                )
                known.checked = Checked(save, VerifyReport([], [problem]))
        return known.checked._replace(save=save)

    def check_all(self, run: Run) -> list[Checked]:
        """The saves in the order in which they were made, and then the other checkpoints."""
        saves, progress = run.saves + run.others, self._options.progress
        return [
            self.check(save, replace(self._options, progress=part_of(progress, number, len(saves))))
            for number, save in enumerate(saves)
        ]

    def note(self, save: Save, table: Variables, counts: Iterable[tuple[str, int, int]]) -> None:
        """Take counts from a caller that has read the tensors anyway."""
        known = self._of(save)
        known.watched = _watched(table)
        known.add(counts)

    def to_resume_from(self, run: Run) -> Save | None:
        """The newest save that is not abandoned, is sound, and is from before any divergence."""
        saves = [save for save in run.saves if save.status != "abandoned"]
        return self._newest_before_divergence([*saves, run.final] if run.final else saves)

    def before_divergence(self, saves: Sequence[Save]) -> list[Save]:
        """What retention has to keep beside the last of ``saves``, if that one has diverged.

        A scalar or a slot may have gone NaN long before the weights did, so there may be two.
        """
        if not saves or not self.diverged_in(saves[-1], saves[:-1]):
            return []
        found = [self._newest_before_divergence(saves, only_main) for only_main in (False, True)]
        return [save for save in saves[:-1] if save in found]

    def diverged_in(
        self, save: Save, earlier: Sequence[Save], only_main: bool = False
    ) -> list[str]:
        """The tensors in which it has more NaNs and Infs than an earlier save has.

        So a value that was never finite, as in a mask, is no divergence; but NaN in most of the
        weights always is. With ``only_main``, scalars and slots do not count.
        """
        found, is_main = self._non_finite(save, None), self._of(save).watched or {}
        suspects = {key: n for key, n in found.items() if n and (is_main[key] or not only_main)}
        with_nan = [key for key in suspects if is_main[key] and key in self._of(save).with_nan]
        if 2 * len(with_nan) > sum(is_main.values()):
            return with_nan
        for other in earlier if suspects else ():
            before = self._non_finite(other, suspects)
            if worse := [key for key, count in before.items() if count < suspects[key]]:
                return worse
        return []

    def _newest_before_divergence(
        self, saves: Sequence[Save], only_main: bool = False
    ) -> Save | None:
        for position, save in reversed(list(enumerate(saves))):
            if not self.diverged_in(save, saves[:position], only_main) and self.is_sound(save):
                return save
        return None

    def _non_finite(self, save: Save, wanted: Iterable[str] | None) -> dict[str, int]:
        """For the watched tensors among ``wanted``, or all. A damaged save tells nothing."""
        known = self._of(save)

        def chosen() -> list[str]:
            watched = known.watched or {}
            return list(watched if wanted is None else filter(watched.__contains__, wanted))

        try:
            if known.watched is None or not known.non_finite.keys() >= set(chosen()):
                with closing(StoredSet(save.path, whole=True)) as tensors, tensors.reading():
                    known.watched = _watched(Variables.of(tensors))
                    unread = sorted(set(chosen()) - known.non_finite.keys())
                    for f in stats_of(tensors, unread, replace(self._options, progress=None)):
                        known.add(zip(f["name"], f["nan_count"], f["inf_count"], strict=True))
        except UnavailableError:
            raise
        except CheckpointError:
            known.watched = {}
        return {key: known.non_finite[key] for key in chosen()}

    def _of(self, save: Save) -> _Known:
        version = [file.stat() for file in save.files]
        if save.path not in self._known or self._known[save.path].version != version:
            self._known[save.path] = _Known(version)
        return self._known[save.path]

    def forget(self, save: Save) -> None:
        self._known.pop(save.path, None)


def _watched(table: Variables) -> dict[str, bool]:
    """A metric may well be NaN, so only the weights and their state count."""
    keys = list(table.tensors)
    pairs = zip(keys, table.tensors.layouts(keys), strict=True)
    floating = {key: layout for key, layout in pairs if layout.dtype.kind in ("float", "complex")}
    kinds = {key: table.rows[key].kind if key in table.rows else "weight" for key in floating}
    return {
        key: kind == "weight" and bool(floating[key].shape)
        for key, kind in kinds.items()
        if kind in ("weight", "slot") or (kind == "average" and table.rows[key].owners)
    }
