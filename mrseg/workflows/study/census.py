"""Which of a derivative's results belong to the study as it is now."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from mrseg.core.threads import parallel_map
from mrseg.errors import InputError
from mrseg.io import links, sidecar
from mrseg.io.bids import Entry, to_label
from mrseg.io.failures import read_failures
from mrseg.io.patterns import MASK_FIELDS, check_fields, files_for, recall_patterns
from mrseg.options import flag
from mrseg.workflows.study.plan import Request, check_labels, search

_SIDECAR = "_dseg.json"
_RERUN = "run the participant level again"


@dataclass(frozen=True)
class Result:
    name: str
    path: Path  # of its sidecar
    record: dict[str, Any]
    scans: tuple[Path, ...] = ()  # where its inputs are now
    subject: str = ""  # as the study spells it
    lesion: Path | None = None  # the lesion mask that the study holds for it


@dataclass(frozen=True)
class Census:
    """Each scan or result is in one of these, by name."""

    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # scans with no present result, and why
    left_out: dict[str, str] = field(default_factory=dict)  # results with no scan, and why


class _Outdated(Exception):
    """The scan is there, but a result is not of the files that it has now."""


def owner(name: str) -> tuple[str, str | None]:
    """The subject and session that a result's name begins with, as BIDS tables write them."""
    subject, second, *_ = [*name.split("_"), ""]
    return subject, second if second.startswith("ses-") else None


def take_census(request: Request) -> Census:
    for option in sidecar.MASKS:
        check_fields(str(getattr(request.options, option)), MASK_FIELDS, flag(option))
    study, folder = _Study(request), request.derivative
    sidecars = {
        name: path
        for anat in ("sub-*/anat", "sub-*/ses-*/anat")
        for path in sorted(folder.glob(f"{anat}/sub-*{_SIDECAR}"))
        if is_chosen(request, name := path.name.removesuffix(_SIDECAR))
    }
    logged = {name: why for name, why in read_failures(folder).items() if is_chosen(request, name)}
    check_labels(request, map(owner, [*sidecars, *logged, *study.entries]), "scan or result")
    found = dict(zip(sidecars, parallel_map(study.examine, list(sidecars.items())), strict=True))
    if not logged and not any(found.values()):
        raise InputError(f"{folder}: holds no results; run the participant level first")

    census = Census()
    for name in sorted({*found, *logged, *study.entries}):
        result, entry = found.get(name), study.entries.get(name)
        if entry and entry.problem:
            census.failures[name] = entry.problem
        elif isinstance(result, Result) and not result.scans:
            lost = result.record["Inputs"][0]["Name"]
            census.left_out[name] = f"its scan, {lost}, is no longer in the study under this name"
        # Results from before a failed rerun belong to other options, unless no rerun could be made.
        elif isinstance(result, Result) and (name not in logged or unfetched(result)):
            census.results[name] = result
        elif name in logged and (entry or result or not study.entries):
            census.failures[name] = logged[name]
        elif isinstance(result, _Outdated):
            census.failures[name] = str(result)
        elif entry:
            unread = f"its sidecar cannot be read; {_RERUN}"
            census.failures[name] = unread if name in found else "not segmented yet"
    _leave_out_repeats(census)
    if not study.entries and not census.results and not census.failures:
        raise InputError(
            f"{request.source}: holds none of the scans that were segmented; "
            "give the same study folder as at the participant level"
        )
    return census


def unfetched(result: Result) -> list[Path]:
    return [scan for scan in result.scans if links.target(scan)]


def is_chosen(request: Request, name: str) -> bool:
    subject, session = owner(name)
    return request.selection.takes_subject(subject) and request.selection.takes_session(session)


def _leave_out_repeats(census: Census) -> None:
    """One file that was segmented under two names, as after a change of pattern, counts once."""
    by_scan = defaultdict(list)
    for result in census.results.values():
        by_scan[result.scans[0]].append(result)
    for scan, rivals in by_scan.items():
        *others, kept = sorted(
            rivals, key=lambda each: (each.subject in scan.parts, each.path.stat().st_mtime_ns)
        )
        for other in others:
            del census.results[other.name]
            census.left_out[other.name] = f"it is of the same file as {kept.name}"


class _Study:
    """The scans that are there now, found as the participant level found them."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._may_hold = cache(links.may_hold)
        known = [request.patterns] if request.patterns else recall_patterns(request.derivative)
        searches = [search(replace(request, patterns=each)) for each in known or [()]]
        self.entries = {entry.name: entry for each in reversed(searches) for entry in each.entries}
        self._is_bids = not known or () in known
        self._is_layout_known = bool(known or self.entries or searches[0].other_contrasts)

    def examine(self, named: tuple[str, Path]) -> Result | _Outdated | None:
        """A result, with no scans if it has none now. None if the sidecar is not mrseg's."""
        name, path = named
        record = sidecar.read(path)
        if record is None:
            return None
        record.pop("Convergence", None)  # it is bulky
        try:
            return self._located(Result(name, path, record), self.entries.get(name))
        except _Outdated as reason:
            return reason

    def _located(self, result: Result, entry: Entry | None) -> Result:
        scans: list[Path] = []
        for used in result.record["Inputs"]:
            places = self._places(result, entry, used["Name"], is_first=not scans)
            scan = next((at for at in places if self._may_hold(at, used["SHA256"])), None)
            if scan is None and not scans and not self._has_scan(result, entry):
                return result
            if scan is None:
                raise _Outdated(f"{used['Name']} was replaced or removed since; {_RERUN}")
            scans.append(scan)
        for option in sidecar.MASKS:
            if used := result.record["Options"][option]:
                masks = self._masks(entry, option, used["Name"])
                if masks and not any(self._may_hold(mask, used["SHA256"]) for mask in masks):
                    raise _Outdated(f"its mask, {used['Name']}, was replaced since; {_RERUN}")
        subject = entry.subject if entry else self._spelling(scans[0], result.name)
        lesion = entry.lesion if entry else None
        return replace(result, scans=tuple(scans), subject=subject, lesion=lesion)

    def _has_scan(self, result: Result, entry: Entry | None) -> bool:
        places = self._places(result, entry, result.record["Inputs"][0]["Name"], is_first=True)
        return bool(entry) or any(self._is_own(at, result.name) for at in places)

    def _masks(self, entry: Entry | None, option: str, name: str) -> list[Path]:
        """The mask that a scan has now, where that can be known."""
        if entry and (pattern := getattr(self._request.options, option)):
            return files_for(entry, str(pattern))
        return [entry.lesion] if entry and entry.lesion and entry.lesion.name == name else []

    def _places(
        self, result: Result, entry: Entry | None, name: str, *, is_first: bool
    ) -> Iterator[Path]:
        """Where one of a result's inputs may lie, the likeliest place first."""
        if entry:
            yield from entry.scans[:1] if is_first else entry.scans[1:]
        if self._is_bids:
            anat = self._request.source / result.path.parent.relative_to(self._request.derivative)
            homes = [scan.parent for scan in entry.scans] if entry else [anat]
            yield from filter(os.path.lexists, (home / name for home in homes))
        lacks_patterns = entry is not None and len(entry.scans) < len(result.record["Inputs"])
        if not self._is_layout_known or (lacks_patterns and not is_first and not self._is_bids):
            label = to_label(owner(result.name)[0])
            paths = [path for path, letters in self._every_file[name] if label in letters]
            yield from sorted(paths, key=lambda path: not self._is_own(path, result.name))

    def _is_own(self, path: Path, name: str) -> bool:
        """Whether one of the folders that it lies in is that result's subject's."""
        return to_label(owner(name)[0]) in map(to_label, path.parent.parts)

    def _spelling(self, scan: Path, name: str) -> str:
        """The piece of a scan's path that a result's subject label was made from."""
        label, parts = to_label(owner(name)[0]), scan.relative_to(self._request.source).parts
        pieces = (
            part[start : start + length]
            for part in parts
            for length in range(1, len(part))
            for start in range(len(part) - length + 1)
        )
        spellings = (text for texts in (parts, pieces) for text in texts if to_label(text) == label)
        return next(spellings, label)

    @cached_property
    def _every_file(self) -> dict[str, list[tuple[Path, str]]]:
        """By name, each with the letters of its path: for results whose pattern is not known."""
        source, files = self._request.source, defaultdict(list)
        seen = {self._request.derivative.resolve()}
        for home, folders, names in os.walk(source, followlinks=True):
            real = Path(home).resolve()
            if real in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            letters = to_label(os.path.relpath(home, source))
            for name in names:
                files[name].append((Path(home, name), letters + to_label(name)))
        return files
