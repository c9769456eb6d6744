"""Finding the scans of a BIDS data set, and describing the derivative that is made from them."""

from __future__ import annotations

import json
import os
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mrseg.errors import OutputError
from mrseg.io import lesions
from mrseg.io.names import entities, suffix
from mrseg.io.staging import write_file
from mrseg.version import __version__

BIDS_VERSION = "1.10.1"  # the first that allows "+" in a label
CONTRASTS = ("T1w", "T2w", "PDw", "FLAIR", "UNIT1")
_WRITE_TRIES = 5
_IMAGE = re.compile(r"(?P<entities>sub-.+)_(?P<suffix>[^_.]+)\.nii(\.gz)?", re.IGNORECASE)
_NOT_IN_BIDS = (
    "*_biasfield.nii.gz",
    "*_change.*",
    "*_desc-filled_image.*",
    "*_desc-preproc_image.*",  # a scan whose contrast is unknown
    "*_lesions.tsv",
    "*_outliers.nii.gz",
    "*_regions.tsv",
    "*_regions_percent.tsv",
    "*_report.html",
    "*_space-midway_*",
    "*_xfm.*",
    "*_volumes.tsv",
    "group_review*",
    "logs/",
)


@dataclass(frozen=True)
class Entry:
    """One segmentation to make: a scan and its other contrasts, or why it cannot be made."""

    name: str  # what its outputs' names start with
    subject: str  # as its folder spells it; in BIDS, without "sub-"
    session: str | None
    scans: tuple[Path, ...] = ()
    problem: str | None = None
    channels: tuple[int, ...] = ()  # for each scan, which contrast or pattern found it, from 0
    lesion: Path | None = None  # the lesion mask that lies beside its scans
    lesion_on: int | None = None  # the scan that this mask's name gives, from 1
    lesion_problem: str | None = None  # why a lesion mask beside its scans cannot be used

    @property
    def folder(self) -> Path:
        """Where its outputs go, within the derivative."""
        session = [f"ses-{to_label(self.session, 'ses')}"] if self.session else []
        return Path(f"sub-{to_label(self.subject)}", *session, "anat")


@dataclass(frozen=True)
class Study:
    """What a search found."""

    entries: list[Entry]
    empty: list[str]  # folders of subjects or sessions that hold no scan to segment
    other_contrasts: set[str] = field(default_factory=set)  # what those folders hold instead
    lesions: list[Path] = field(default_factory=list)  # every lesion mask, used or not


@dataclass(frozen=True)
class Selection:
    """The subjects and sessions to take, as labels. An empty set takes all."""

    subjects: frozenset[str] = frozenset()
    sessions: frozenset[str] = frozenset()

    def takes_subject(self, subject: str) -> bool:
        return not self.subjects or to_label(subject) in self.subjects

    def takes_session(self, session: str | None) -> bool:
        return not self.sessions or to_label(session or "", "ses") in self.sessions


def to_label(name: str, entity: str = "sub") -> str:
    """A name as a BIDS label, which holds only ASCII letters, digits and plus signs.

    Letters of other scripts become their code points, so that such names stay distinct.

    >>> to_label("sub-01"), to_label("Renée_2"), to_label("李1")
    ('01', 'Renee2', 'u674e1')
    """
    plain = unicodedata.normalize("NFKD", name.strip().removeprefix(f"{entity}-"))
    kept = (letter for letter in plain if letter.isalnum() or letter == "+")
    return "".join(letter if letter.isascii() else f"u{ord(letter):x}" for letter in kept)


def ambiguous(what: str, paths: Iterable[Path], remedy: str) -> str:
    return f"ambiguous {what}: {', '.join(str(path) for path in sorted(paths))}; {remedy}"


def find_scans(root: Path, contrasts: Sequence[str], selection: Selection) -> Study:
    """Every scan of the first contrast, each with its session's scans of the others.

    Only the chosen subjects' `anat` folders are listed, and headers are read only where a lesion
    mask could belong to several scans.
    """
    study = Study([], [])
    for subject in filter(selection.takes_subject, _labelled_folders(root, "sub")):
        home = root / f"sub-{subject}"
        try:
            sessions = _labelled_folders(home, "ses")
            for session in filter(selection.takes_session, [None, *sessions]):
                folder = home / f"ses-{session}" if session else home
                images = _images_by_suffix(folder / "anat")
                found = _session_entries(images, subject, session, contrasts)
                masks = _lesion_masks(images)
                study.entries.extend(_with_lesion(entry, masks) for entry in found)
                study.lesions.extend(masks)
                if not found and (session or not sessions):
                    study.empty.append(str(folder.relative_to(root)))
                    study.other_contrasts.update(c for c in CONTRASTS if images[c.lower()])
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}; make the folder readable"
            study.entries.append(Entry(home.name, subject, None, problem=problem))
    return study


def _labelled_folders(parent: Path, entity: str) -> list[str]:
    with os.scandir(parent) as items:
        names = [item.name for item in items if item.is_dir()]
    return sorted(name[len(entity) + 1 :] for name in names if name.startswith(f"{entity}-"))


def _images_by_suffix(anat: Path) -> dict[str, list[Path]]:
    """Magnitude images only. Broken links are kept, so that they fail in plain sight."""
    images = defaultdict(list)
    for path in sorted(anat.iterdir()) if anat.is_dir() else []:
        match = _IMAGE.fullmatch(path.name)
        if match and entities(path.name).get("part", "mag") == "mag":
            images[match["suffix"].lower()].append(path)
    return images


def _session_entries(
    images: dict[str, list[Path]], subject: str, session: str | None, contrasts: Sequence[str]
) -> list[Entry]:
    by_name = defaultdict(list)
    for path in images[contrasts[0].lower()]:
        # The folders say whose scan it is, so that a misnamed file takes no one else's name.
        pairs = {"sub": to_label(subject), "ses": to_label(session or "", "ses")} | {
            key: value for key, value in entities(path.name).items() if key not in ("sub", "ses")
        }
        by_name["_".join(f"{key}-{value}" for key, value in pairs.items() if value)].append(path)
    entries = []
    for name, firsts in by_name.items():
        groups = [firsts, *(_partners(firsts[0], images[c.lower()]) for c in contrasts[1:])]
        scans = tuple(path for group in groups for path in group)
        problem = _misfiled(scans, subject, session)
        if crowded := [path for group in groups if len(group) > 1 for path in group]:
            problem = ambiguous("scans", crowded, "remove one, or pair them by run or acq")
        entries.append(Entry(name, subject, session, scans, problem, channels_of(groups)))
    return entries


def channels_of(groups: Sequence[Sequence[Path]]) -> tuple[int, ...]:
    return tuple(index for index, group in enumerate(groups) for _ in group)


def _with_lesion(entry: Entry, masks: dict[Path, list[Path]]) -> Entry:
    """The entry with its lesion mask. `masks` gives the scans that each can have been drawn on."""
    own = [mask for mask, scans in masks.items() if set(scans) & set(entry.scans)]
    if len(own) > 1:
        problem = ambiguous("lesion masks", own, "merge them, or choose one with --lesion-mask")
        return replace(entry, lesion_problem=problem)
    if own:
        named = lesions.named_by(own[0], entry.scans)
        number = entry.scans.index(named[0]) + 1 if len(named) == 1 < len(entry.scans) else None
        misfiled = _misfiled(own, entry.subject, entry.session)
        return replace(entry, lesion=own[0], lesion_on=number, lesion_problem=misfiled)
    # Without the scan that a mask was drawn on, there is no telling how the head moved since.
    for mask, scans in masks.items():
        contrasts = {suffix(scan.name) for scan in scans}
        if contrasts and not contrasts & {suffix(scan.name) for scan in entry.scans}:
            problem = (
                f"{mask}: was drawn on {scans[0].name}; add {suffix(scans[0].name)} to "
                "--contrasts so that it is aligned, or use it as it lies with --lesion-mask"
            )
            return replace(entry, lesion_problem=problem)
    return entry


def _lesion_masks(images: dict[str, list[Path]]) -> dict[Path, list[Path]]:
    scans = [scan for contrast in CONTRASTS for scan in images[contrast.lower()]]
    masks = filter(lesions.is_lesion_mask, images["roi"])
    return {mask: lesions.drawn_on(mask, scans) for mask in masks}


def _misfiled(scans: Sequence[Path], subject: str, session: str | None) -> str | None:
    for path in scans:
        pairs = entities(path.name)
        if (pairs.get("sub"), pairs.get("ses", session)) != (subject, session):
            return f"{path}: its name and its folder give different subjects or sessions; rename it"
    return None


def _partners(first: Path, candidates: list[Path]) -> list[Path]:
    """Of another contrast's scans, those that go best with `first`. More than one is a tie."""
    own = entities(first.name).items()
    shared = {path: len(own & entities(path.name).items()) for path in candidates}
    best = [path for path in candidates if shared[path] == max(shared.values())]
    return [path for path in best if entities(path.name).items() <= own] or best


def describe_derivative(folder: Path) -> None:
    """Make `folder` a BIDS derivative of mrseg's, unless it is somebody else's data set."""
    path = folder / "dataset_description.json"
    description = _own_description(path) | {
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "mrseg", "Version": __version__}],
    }
    update_file(path, json.dumps(description, indent=2) + "\n")
    ignore = folder / ".bidsignore"
    lines = ignore.read_text(encoding="utf-8").splitlines() if ignore.exists() else []
    update_file(ignore, "".join(f"{line}\n" for line in dict.fromkeys([*lines, *_NOT_IN_BIDS])))


def update_file(path: Path, text: str) -> None:
    """The tasks of a job array all come here at once, and one's write displaces another's."""
    for tries_left in reversed(range(_WRITE_TRIES)):
        try:
            if not path.exists() or path.read_bytes() != text.encode():
                write_file(path, text)
            return
        except OutputError:
            if not tries_left:
                raise
            time.sleep(0.1)


def _own_description(path: Path) -> dict[str, object]:
    """What an earlier run wrote, with whatever its owner has added since."""
    if not path.exists():
        return {"Name": "mrseg tissue maps"}
    try:
        description = json.loads(path.read_bytes())
        if description["GeneratedBy"][0]["Name"] == "mrseg":
            return description
    except (ValueError, LookupError, TypeError):
        pass
    raise OutputError(
        f"{path}: this data set was not made by mrseg; give a folder of its own for the results, "
        "such as derivatives/mrseg"
    )
