"""Following one person: the template, then each visit in turn, then the person's own files."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mrseg.api import Progress, Result
from mrseg.core.shelf import Shelf
from mrseg.core.threads import limit_threads, parallel_map
from mrseg.core.volume import Volume
from mrseg.derived.change import Change, LesionChange, Measured, changes
from mrseg.errors import InputError, MrsegError, OptionError
from mrseg.io import person
from mrseg.io.derivatives import Overwrite, check_destination, write_contents
from mrseg.io.nifti import ScanFile
from mrseg.io.staging import staging
from mrseg.measures.protocols import Protocol, differences
from mrseg.options import Options

if TYPE_CHECKING:  # they import Numba, which a refusal need not wait for
    from mrseg.pipeline import Inputs
    from mrseg.pipeline.template import Template
    from mrseg.report.visits import Glimpse, Stage

NEEDS_ATLAS = "visits are registered by way of an atlas; drop --no-atlas"


@dataclass(frozen=True, eq=False, repr=False)
class Changes:
    """What `longitudinal` found and wrote. The images are in the files, and not in memory."""

    table: tuple[Change, ...]  # named tuples: a row for each volume of each visit
    lesions: tuple[LesionChange, ...]  # for each visit after the first, if they have a FLAIR
    warnings: tuple[str, ...]  # reasons to doubt the change or any visit; empty if there are none
    notes: tuple[str, ...]
    files: dict[str, Path]  # the person's, by key
    visits: dict[str, dict[str, Path]]  # each visit's files by key, from the first visit on

    def of(self, name: str, kind: str | None = None) -> list[Change]:
        """One volume at each visit. Where a tissue and a region share a name, the tissue's."""
        rows = [row for row in self.table if row.name == name and kind in (None, row.kind)]
        if not rows:
            raise KeyError(name)
        return [row for row in rows if row.kind == rows[0].kind]

    def __repr__(self) -> str:
        last = self.of(self.table[0].name)[-1]
        return (
            f"<Changes over {len(self.visits)} visits: {last.name} {last.change_percent:+.2f}%; "
            f"warnings: {len(self.warnings)}>"
        )


@dataclass(frozen=True, eq=False)
class PlannedVisit:
    """A visit whose headers have passed, and where its results go."""

    name: str
    files: Sequence[ScanFile]
    options: Options
    folder: Path
    years: float = math.nan  # on any clock

    def load(self) -> Inputs:
        from mrseg.pipeline import load_inputs

        return load_inputs(parallel_map(ScanFile.load, self.files), self.options)


def check_visit(visit: PlannedVisit, earlier: Sequence[PlannedVisit], overwrite: Overwrite) -> None:
    """Refuse, before the work, a visit that cannot go with the `earlier` ones, or be written."""
    if visit.options.no_atlas:
        raise OptionError(NEEDS_ATLAS)
    sources, label = [file.source for file in visit.files], visit.files[0].stored.label
    for other in earlier:
        theirs = [file.source for file in other.files]
        if {each.sha256 for each in sources} & {each.sha256 for each in theirs}:
            raise InputError(f"{label}: has the same scan as {other.name}; give each once")
        if len(sources) != len(theirs) or any(
            own.contrast and their.contrast and own.contrast != their.contrast
            for own, their in zip(sources, theirs, strict=True)
        ):
            raise InputError(
                f"{label}: its visit has other contrasts than {other.name}, which would pass for "
                "change; give every visit the same ones, in the same order"
            )
        if sources[0].oriented != theirs[0].oriented:
            raise InputError(
                f"{label}: only one of it and {other.name} has an orientation, so left and right "
                "cannot be matched; convert them alike"
            )
    check_destination(visit.folder, sources, visit.options, stem=visit.name, overwrite=overwrite)


def follow(
    planned: Sequence[PlannedVisit],
    folder: Path,
    name: str,
    keep_scale: bool,
    overwrite: Overwrite,
    *,
    progress: Progress | None = None,
    on_failure: Callable[[str, MrsegError], None] | None = None,
    scratch: tuple[Path, str] | None = None,
) -> Changes:
    """The work of `longitudinal`. The person's files go to `folder`, and begin with `name`.

    Parameters
    ----------
    on_failure : callable, optional
        Hears the name of each visit that cannot be used, which is then left out.
    scratch : (Path, str), optional
        The folder and name for scratch files; by default they lie hidden in `folder`.
    """
    from mrseg.pipeline.template import NONE_LEFT, Visit, build_template, leaving_out

    announce = progress or (lambda stage: None)
    planned = sorted(planned, key=lambda each: math.inf if math.isnan(each.years) else each.years)
    lose = (lambda key, error: on_failure(planned[key].name, error)) if on_failure else None
    visits: dict[int, Visit] = {}
    # Of two visits that do not go together, it is the one with no orientation that is refused.
    for key, each in sorted(enumerate(planned), key=lambda it: not it[1].files[0].source.oriented):
        with leaving_out(key, lose):
            check_visit(each, [planned[other] for other in visits], overwrite)
            sources = tuple(file.source for file in each.files)
            visits[key] = Visit(each.name, sources, each.options, each.load)
    if not visits:
        raise InputError(NONE_LEFT)
    owned = {each.name: [file.source for file in each.files] for each in planned}
    with (
        limit_threads(planned[0].options.threads),
        person.writing_person(folder, name, owned, overwrite) as writer,
        staging(*scratch or (folder, f"{name}.work")) as work,
    ):
        template = build_template(visits, work, keep_scale, lose, announce)
        series = _Series(template, writer, overwrite, work)
        for key in sorted(template.registered):
            announce(f"Segmenting {planned[key].name}")
            with leaving_out(key, lose):
                series.add(key, planned[key])
        if len(series.files) == len(template.registered):
            announce("Writing")
            return series.finish(keep_scale)
    # A visit failed late, and what was wrong with it is in the template.
    kept = [each for each in planned if each.name in series.files]
    del template, series
    return follow(
        kept,
        folder,
        name,
        keep_scale,
        overwrite,
        progress=progress,
        on_failure=on_failure,
        scratch=scratch,
    )


class _Series:
    """Segments and writes one visit at a time, and keeps only what the person's files need."""

    def __init__(
        self, template: Template, writer: person.Writer, overwrite: Overwrite, scratch: Path
    ) -> None:
        from mrseg.pipeline.change import Comparison

        self.template, self.writer, self.overwrite = template, writer, overwrite
        self.comparison = Comparison(template)
        self.stage: Stage | None = None  # for the report
        self.glimpses: Shelf[Glimpse] = Shelf(scratch)
        self.measured: list[Measured] = []
        self.lesions: list[LesionChange] = []
        self.protocols: dict[str, Protocol] = {}
        self.files: dict[str, dict[str, Path]] = {}

    def add(self, key: int, visit: PlannedVisit) -> None:
        from mrseg.pipeline.visits import segment_visit

        result = segment_visit(self.template, key, visit.load(), visit.options)
        contents = Result(result).contents()
        files = write_contents(contents, visit.folder, stem=visit.name, overwrite=self.overwrite)
        compared, grid = self.comparison.add(key, result), self.comparison.image.grid
        files["midway_xfm"] = self.writer.transform(visit.name, compared.pose)
        if compared.change is not None:
            files["change"] = self.writer.image(
                "change", Volume(compared.change, grid.affine), visit.name
            )
        if grown := compared.growth:
            files["growth"] = self.writer.image(
                "growth", Volume(grown.labels, grid.affine), visit.name
            )
            new_ml, enlarged_ml = (count * grid.voxel_ml for count in grown.voxels)
            since = self.measured[-1].name
            self.lesions.append(
                LesionChange(visit.name, since, grown.new, new_ml, grown.enlarged, enlarged_ml)
            )
        if not visit.options.no_report:
            from mrseg.report.visits import Stage

            self.stage = self.stage or Stage(self.comparison.brain, result.scans[0].source.oriented)
            maps = compared.change, grown.labels if grown else None
            self.glimpses[len(self.measured)] = self.stage.glimpse(result, compared.pose, *maps)
        stated = person.stated_settings(visit.files[0].source.path)
        self.protocols[visit.name] = Protocol.of(result, self.template.coverage[key], stated)
        self.measured.append(Measured(visit.name, visit.years, contents.record))
        self.files[visit.name] = files

    def finish(self, keep_scale: bool) -> Changes:
        measured, one_skull = self.measured, self.template.one_skull
        table, warnings = tuple(changes(measured)), tuple(differences(self.protocols))
        notes = _notes(measured, one_skull, keep_scale)
        files = {
            "template": self.writer.image("template", self.comparison.image),
            "change": self.writer.table("change", table),
        }
        if self.lesions:
            files["lesions"] = self.writer.table("lesions", self.lesions)
        own = [f"{each.name}: {text}" for each in measured for text in each.record["Warnings"]]
        if self.stage:
            from mrseg.report.visits import render

            found = table, self.lesions, (*warnings, *own), notes
            text = render(self.writer.person, self.stage, self.glimpses.__getitem__, *found)
            files["report"] = self.writer.text("report", text)
        record = {
            "Template": self.template.digest,
            "KeepScale": keep_scale,
            "ScaleCancelled": one_skull,
            "Warnings": warnings,
            "Notes": notes,
        }
        files["sidecar"] = self.writer.publish(record, measured, self.lesions)
        return Changes(table, tuple(self.lesions), (*warnings, *own), notes, files, self.files)


def _notes(visits: Sequence[Measured], one_skull: bool, keep_scale: bool) -> tuple[str, ...]:
    if len(visits) == 1:
        return ("there is one visit, so no change is measured",)
    notes = []
    if not (one_skull or keep_scale):
        notes.append("with no skull in view, a drift in the scanner's scale counts as change")
    if 0 < len(undated := [each.name for each in visits if math.isnan(each.years)]) < len(visits):
        notes.append(f"visits with no date are put last: {', '.join(undated)}")
    return tuple(notes)
