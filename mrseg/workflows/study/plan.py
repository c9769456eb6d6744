"""What a study needs done: its scans, their masks, and which results are still current."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mrseg.core.threads import parallel_map
from mrseg.derived.needs import check_atlas
from mrseg.errors import InputError, OptionError
from mrseg.io import bids, dates, links, patterns, person, sidecar
from mrseg.io.atlases import load_atlas
from mrseg.io.bids import Entry, Selection, Study, ambiguous, to_label
from mrseg.io.parcellations import load_for_atlas
from mrseg.io.sidecar import MASKS
from mrseg.options import Options, flag
from mrseg.visits.follow import NEEDS_ATLAS
from mrseg.workflows.study.job import Job
from mrseg.workflows.study.person import PersonJob, with_shared_contrasts


@dataclass(frozen=True, kw_only=True)
class Request:
    """Which scans, how, and where to. Paths are absolute; the masks may be patterns."""

    source: Path
    derivative: Path
    options: Options = field(default_factory=Options)
    selection: Selection = field(default_factory=Selection)
    contrasts: tuple[str, ...] = ("T1w",)  # in BIDS
    patterns: tuple[str, ...] = ()  # in subject folders
    work: Path | None = None
    overwrite: bool = False
    longitudinal: bool = False  # each person's scans are visits, and one job
    keep_scale: bool = False

    @property
    def channels(self) -> int:
        """How many scans of a head are asked for."""
        return len(self.patterns or self.contrasts)


@dataclass(frozen=True)
class Plan:
    pending: list[Job]
    current: list[Job]
    problems: dict[str, str]  # by name: why a scan has no job
    notes: list[str]


def search(request: Request) -> Study:
    """Every entry has a name of its own."""
    source = request.source
    if not source.is_dir():
        raise InputError(f"{source}: no such folder; give the one that holds the subjects")
    if request.derivative.resolve() == source.resolve():
        raise OptionError(f"{source}: holds the scans; give another folder for the results")
    try:
        if request.patterns:
            found = patterns.find_scans(
                source, request.patterns, request.selection, request.derivative
            )
        else:
            found = bids.find_scans(source, request.contrasts, request.selection)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; make it readable") from None
    by_name = defaultdict(list)
    for entry in found.entries:
        by_name[entry.name].append(entry)
    return replace(found, entries=[_sole(namesakes) for namesakes in by_name.values()])


def _sole(namesakes: list[Entry]) -> Entry:
    first = namesakes[0]
    if len(namesakes) == 1:
        return first
    scans = [scan for entry in namesakes for scan in entry.scans]
    return replace(
        first, problem=ambiguous(f"owners of the name {first.name}", scans, "rename one")
    )


def make_plan(request: Request) -> Plan:
    options = request.options
    if options.atlas or options.parcellation:  # a slip here would otherwise fail every scan
        atlas = load_atlas(options.atlas)
        check_atlas(atlas, options)
        if options.parcellation:
            load_for_atlas(options.parcellation, atlas)
    study = search(request)
    _check_found(request, study)
    _check_numbers(request, study)
    notes = [*_notes(request, study), *_check_masks(request, study)]
    entries = _as_visits(request, study, notes) if request.longitudinal else study.entries
    jobs, problems = [], {}
    for entry in entries:
        try:
            jobs.append(_job(request, entry))
        except InputError as error:
            problems[entry.name] = str(error)
    plan = Plan([], [], problems, [*notes, *_lesion_notes(request, study, jobs)])
    if request.longitudinal:
        jobs = list(_person_jobs(request, entries, jobs, plan.notes))
    for job, is_current in zip(jobs, parallel_map(lambda job: job.is_current(), jobs), strict=True):
        try:
            for path in job.inputs:
                links.check_fetched(path)
        except InputError as error:
            if is_current:
                plan.notes.append(
                    f"{job.name} keeps its result, though {path} is an unfetched link"
                )
            elif not request.longitudinal:  # a person's job leaves out that visit alone
                problems[job.name] = str(error)
                continue
        (plan.current if is_current else plan.pending).append(job)
    plan.notes.extend(_partings(request, plan.pending))
    return plan


def _partings(request: Request, jobs: list[Job]) -> Iterator[str]:
    """Notes on visits that were segmented together, and that a slip of a flag would now part."""
    if not request.longitudinal:
        if names := [j.name for j in jobs if sidecar.template_of(sidecar.read(j.sidecar) or {})]:
            yield (
                "Without --longitudinal, these visits are redone alone and leave the table of "
                f"change: {', '.join(names)}"
            )
    elif request.selection.sessions:
        names = [
            visit["Name"]
            for job in jobs
            for visit in (person.read(job.sidecar) or {}).get("Visits", ())
            if visit["Name"] not in {part.name for part in job.parts}
        ]
        if names:
            yield (
                "With --session-label, a person is redone from those sessions alone, and these "
                f"leave the table of change: {', '.join(names)}"
            )


def _by_subject(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    people = defaultdict(list)
    for entry in entries:
        people[entry.subject].append(entry)
    return people


def _as_visits(request: Request, study: Study, notes: list[str]) -> list[Entry]:
    if request.options.no_atlas:
        raise OptionError(NEEDS_ATLAS)
    scans = {entry.name: entry.scans for entry in study.entries}
    entries = [e for own in _by_subject(study.entries).values() for e in with_shared_contrasts(own)]
    if fewer := [entry.name for entry in entries if entry.scans != scans[entry.name]]:
        notes.append(f"A contrast that another visit lacks is not used in {', '.join(fewer)}")
    return entries


def _person_jobs(
    request: Request, entries: list[Entry], jobs: list[Job], notes: list[str]
) -> Iterator[Job]:
    by_name, undated = {job.name: job for job in jobs}, []
    for subject, own in _by_subject(e for e in entries if e.name in by_name).items():
        years = dates.visit_years(request.source, subject, (each.session for each in own), notes)
        visits, name = tuple(by_name[entry.name] for entry in own), f"sub-{to_label(subject)}"
        undated += [name] * (len(own) > 1 and any(map(math.isnan, years)))
        yield PersonJob(
            name,
            tuple(scan for visit in visits for scan in visit.scans),
            visits[0].options,
            request.derivative,
            person.sidecar_in_study(request.derivative, name).parent,
            request.work,
            request.overwrite,
            visits=visits,
            years=years,
            keep_scale=request.keep_scale,
        )
    if undated:
        notes.append(
            "Visits with no date in sessions.tsv come last, in the order of their labels, in "
            + ", ".join(undated)
        )


def _job(request: Request, entry: Entry) -> Job:
    if entry.problem:
        raise InputError(entry.problem)
    options = request.options
    own: dict[str, Any] = {
        name: path.absolute()
        for name in ("atlas", "parcellation")
        if (path := getattr(options, name))
    }
    if options.scan_contrasts:
        own["scan_contrasts"] = [options.scan_contrasts[channel] for channel in entry.channels]
    for name in MASKS:
        own[name], own[f"{name}_on"] = _mask(entry, name, options)
    own["lesion_mask_as_wm"] = options.lesion_mask_as_wm and own["lesion_mask"] is not None
    folder = request.derivative / entry.folder
    places = (request.derivative, folder, request.work)
    return Job(entry.name, entry.scans, replace(options, **own), *places, request.overwrite)


def _mask(entry: Entry, name: str, options: Options) -> tuple[Path | None, int | None]:
    """An entry's own mask, and which of the scans that it has the mask was drawn on."""
    pattern, stated = getattr(options, name), getattr(options, f"{name}_on")
    path = pattern and patterns.file_for(entry, str(pattern))
    if name == "lesion_mask" and not path:  # a control has none
        if entry.lesion_problem:
            raise InputError(entry.lesion_problem)
        path = entry.lesion
    elif pattern and not path:
        raise InputError(
            f"{pattern.absolute()}: no such file for {entry.subject}; "
            "add it, or run this subject without the option"
        )
    if not path:
        return None, None
    if path == entry.lesion and entry.lesion_on and not stated:
        return path, entry.lesion_on
    if stated and stated - 1 not in entry.channels:
        raise InputError(f"{path}: was drawn on scan {stated}, which is missing; add that scan")
    return path, stated and entry.channels.index(stated - 1) + 1


def check_labels(request: Request, owners: Iterable[tuple[str, str | None]], wanted: str) -> None:
    """A label that finds nothing is a slip, and better heard of now than in the morning."""
    subjects, sessions = set(request.selection.subjects), set(request.selection.sessions)
    for subject, session in owners:
        subjects.discard(to_label(subject))
        sessions.discard(to_label(session or "", "ses"))
    missing = [f"sub-{label}" for label in sorted(subjects)]
    missing += [f"ses-{label}" for label in sorted(sessions)]
    if missing:
        raise InputError(f"{request.source}: no {wanted} for {', '.join(missing)}; check the label")


def _check_found(request: Request, study: Study) -> None:
    wanted = request.patterns[0] if request.patterns else f"{request.contrasts[0]} scan"
    if not study.entries and study.other_contrasts:
        raise InputError(f"{request.source}: found no {wanted}; {_instead(study)}")
    check_labels(request, ((entry.subject, entry.session) for entry in study.entries), wanted)
    if not study.entries:
        remedy = "check --pattern" if request.patterns else "if it is not BIDS, give --pattern"
        raise InputError(f"{request.source}: found no {wanted}; {remedy}")


def _instead(study: Study) -> str:
    return (
        f"to segment what is there, give --contrasts {' or '.join(sorted(study.other_contrasts))}"
    )


def _check_numbers(request: Request, study: Study) -> None:
    """Options that go by a scan's place count the patterns, or the contrasts asked for."""
    options, count = request.options, request.channels
    each = f"for each {'--pattern' if request.patterns else 'of --contrasts'}"
    if options.scan_contrasts and len(options.scan_contrasts) != count:
        stated = " ".join(options.scan_contrasts)
        raise OptionError(f"the scans' contrasts are given as {stated}; give one {each}, in order")
    for name in MASKS:
        number = getattr(options, f"{name}_on")
        if number and number > count:
            raise OptionError(f"{flag(name)}-on is {number}; there is one scan {each}, so {count}")
        if number and not getattr(options, name) and not (name == "lesion_mask" and study.lesions):
            raise OptionError(f"{flag(name)}-on has no effect without {flag(name)}; drop it")
    if options.lesion_mask_as_wm and not (options.lesion_mask or study.lesions):
        raise OptionError("--lesion-mask-as-wm has no effect without --lesion-mask; drop it")


def _check_masks(request: Request, study: Study) -> Iterator[str]:
    """Refuse a mask's path that names nothing, and yield notes on one that names a single file."""
    for name in MASKS:
        if not (pattern := getattr(request.options, name)):
            continue
        is_each_ones = patterns.check_fields(str(pattern), patterns.MASK_FIELDS, flag(name))
        if not is_each_ones and patterns.file_for(study.entries[0], str(pattern)):
            yield from [f"Every scan gets the same {flag(name)}"] * (len(study.entries) > 1)
        elif not any(patterns.files_for(e, str(pattern)) for e in _everybody(request, study)):
            raise InputError(f"{pattern}: no such file for any scan; check {flag(name)}")


def _everybody(request: Request, study: Study) -> Iterator[Entry]:
    """The chosen entries, then the whole study's: a job array's task may hold only controls."""
    yield from study.entries
    if request.selection != Selection():
        yield from search(replace(request, selection=Selection())).entries


def _notes(request: Request, study: Study) -> list[str]:
    short = [e.name for e in study.entries if not e.problem and len(e.scans) < request.channels]
    lists = {"No scan to segment in": study.empty, "Fewer contrasts than asked for in": short}
    notes = [f"{what} {', '.join(names)}" for what, names in lists.items() if names]
    if study.other_contrasts:
        notes[0] += f"; {_instead(study)}"
    return notes


def _lesion_notes(request: Request, study: Study, jobs: list[Job]) -> list[str]:
    used = {job.options.lesion_mask for job in jobs}
    with_lesions = {path.parent for path in study.lesions}
    lists = {
        "Using the lesion mask beside the scan of": [
            job.name for job in jobs if job.options.lesion_mask in study.lesions
        ],
        "No lesion mask for": [
            job.name
            for job in jobs
            if not job.options.lesion_mask
            and (request.options.lesion_mask or job.scans[0].parent in with_lesions)
        ],
        "Lesion masks that are not used:": [p.name for p in study.lesions if p not in used],
    }
    return [f"{what} {', '.join(names)}" for what, names in lists.items() if names]
