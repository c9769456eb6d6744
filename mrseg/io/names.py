"""What a scan's name says, and what its results are called. Nothing here opens a file."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from mrseg.errors import OptionError

REGIONS = "regions"  # their `desc`, which no parcellation can have

_EXTENSION = re.compile(r"\.(nii|hdr|img|mgh|mgz|mnc)(\.gz)?$", re.IGNORECASE)
# BIDS suffixes of anatomical images, with the contrast that each implies.
_SUFFIXES = {
    "t1w": "T1w",
    "t2w": "T2w",
    "pdw": "PDw",
    "flair": "FLAIR",
    "unit1": "T1w",
    "inplanet1": "T1w",
    "inplanet2": "T2w",
    "t2starw": None,
    "pdt2": None,
}
_LONGEST_LABEL = 64
_WORDS = _SUFFIXES | {"t1": "T1w", "t2": "T2w", "mprage": "T1w", "spgr": "T1w"}
_ENTITY_ORDER = (
    *("sub", "ses", "task", "acq", "ce", "rec", "run", "echo", "flip", "inv", "mt", "part"),
    *("space", "chunk", "res", "label", "desc"),
)


def without_extension(name: str) -> str:
    return _EXTENSION.sub("", name)


def _parts(name: str) -> list[str]:
    return without_extension(name).split("_")


def stem(name: str) -> str:
    """A file's name without its extension, BIDS suffix and `desc`: how its results' names begin."""
    parts = _parts(name)
    body = parts[:-1] if parts[-1].lower() in _SUFFIXES else parts
    return "_".join(part for part in body if not part.startswith("desc-")) or parts[-1] or "scan"


def contrast(name: str) -> str | None:
    """The BIDS suffix that a file's name implies, if it implies exactly one."""
    parts = [part.lower() for part in _parts(name)]
    if parts[-1] in _SUFFIXES:
        return _SUFFIXES[parts[-1]]
    if parts == ["pd"]:  # in a longer name it is as likely to be a diagnosis
        return "PDw"
    free_text = " ".join(part for part in parts if _key(part) not in _ENTITY_ORDER)
    found = {_WORDS.get(word) for word in re.split(r"[^a-z0-9]+", free_text)} - {None}
    if found == {"T2w", "FLAIR"}:
        return "FLAIR"
    return found.pop() if len(found) == 1 else None


def entities(name: str) -> dict[str, str]:
    """The entities of a BIDS name that outputs keep, in its order."""
    pairs = (part.partition("-") for part in _parts(name)[:-1])
    return {key: value for key, _, value in pairs if value and key != "desc"}


def suffix(name: str) -> str:
    return _parts(name)[-1]


def _key(part: str) -> str | None:
    key, dash, _ = part.partition("-")
    return key if dash else None


def with_entity(start: str, key: str, value: str) -> str:
    """A stem with one entity added or replaced, at its place in the BIDS order."""
    parts = [part for part in start.split("_") if _key(part) != key]
    later = _ENTITY_ORDER[_ENTITY_ORDER.index(key) + 1 :]
    place = next((i for i, part in enumerate(parts) if _key(part) in later), len(parts))
    return "_".join([*parts[:place], f"{key}-{value}", *parts[place:]])


def visit_stems(names: Sequence[str], paths: Sequence[Path | None]) -> list[str]:
    """How each visit's results begin, from its first scan. Namesakes get their folders' names.

    >>> visit_stems(["t1.nii", "t1.nii"], [Path("/p/2019/mri/t1.nii"), Path("/p/2021/mri/t1.nii")])
    ['2019_t1', '2021_t1']
    """
    stems = [stem(name) for name in names]
    if _are_distinct(stems):
        return stems
    folders = [path.parent.parts[::-1] if path else () for path in paths]
    for level in zip(*folders, strict=False):
        labels = [re.sub(r"[^\w+-]", "", folder) for folder in level]
        longer = [f"{label}_{own}" for label, own in zip(labels, stems, strict=True)]
        if _are_distinct(longer):
            return longer
    return [f"visit{number}_{own}" for number, own in enumerate(stems, 1)]


def _are_distinct(stems: Sequence[str]) -> bool:
    return len({each.casefold() for each in stems}) == len(stems)


def person_stem(stems: Sequence[str]) -> str:
    """How the results of all the visits begin: with the words that begin each one's.

    >>> person_stem(["sub-01_ses-1", "sub-01_ses-2"]), person_stem(["before", "after"])
    ('sub-01', 'person')
    """
    return "_".join(os.path.commonprefix([each.split("_") for each in stems])) or "person"


def scan_stems(start: str, names: Sequence[str], contrasts: Sequence[str]) -> list[str]:
    """How each scan's own results begin. Scans of one contrast are told apart by `run`."""
    stems = [start] * len(names)
    for shared in set(contrasts):
        twins = [index for index, own in enumerate(contrasts) if own == shared]
        if len(twins) == 1:
            continue
        runs = [run for i in twins for run in re.findall(r"_run-(\d+)", names[i])[:1]]
        if len(set(runs)) < len(twins):
            runs = [str(count + 1) for count in range(len(twins))]
        for index, run in zip(twins, runs, strict=True):
            stems[index] = with_entity(stems[index], "run", run)
    return stems


def common_names(start: str) -> dict[str, str]:
    """The results whose names follow from their stem alone, by key."""
    if os.sep in start:
        raise OptionError(f"the stem {start!r} names a folder; give only how file names begin")
    return {
        "dseg": f"{start}_dseg.nii.gz",
        "labels": f"{start}_dseg.tsv",
        "mask": f"{start}_desc-brain_mask.nii.gz",
        "unexplained": f"{start}_desc-unexplained_mask.nii.gz",
        "outliers": f"{start}_outliers.nii.gz",
        "volumes": f"{start}_volumes.tsv",
        "regions": parcels(start, REGIONS, "parcels"),
        "region_labels": parcels(start, REGIONS, "parcel_labels"),
        "region_volumes": f"{start}_regions.tsv",
        "wmh": probseg(start, "WMH"),
        "lesion_volumes": f"{start}_lesions.tsv",
        "five_tissue": f"{start}_desc-5tt_probseg.nii.gz",
        "report": f"{start}_report.html",
        "sidecar": f"{start}_dseg.json",
    }


def sidecar_path(folder: Path, start: str) -> Path:
    return folder / common_names(start)["sidecar"]


def in_space(start: str, space: str, resolution: int | None = None) -> str:
    """How the names of images on the atlas's grid begin."""
    moved = with_entity(start, "space", space)
    # A scan that lies in that space already has its own grid, and these images have the atlas's.
    is_own_grid_named = moved == start or "res" in map(_key, start.split("_"))
    if resolution and (named := with_entity(moved, "res", str(resolution))) != start:
        return named
    return with_entity(moved, "res", "atlas") if is_own_grid_named else moved


def on_first_scan(start: str, contrast: str) -> str:
    """How the name of a further scan begins, once it is on the grid of a first of `contrast`."""
    moved = with_entity(start, "space", contrast)
    return with_entity(moved, "res", "first") if moved == start else moved


def probseg(start: str, label: str, modulated: bool = False) -> str:
    return f"{start}_label-{label}{'_desc-modulated' if modulated else ''}_probseg.nii.gz"


def lesion(start: str) -> str:
    return f"{start}_label-lesion_mask.nii.gz"


def nuisance_mask(start: str, tissue: str) -> str:
    return f"{start}_label-{tissue}_desc-eroded_mask.nii.gz"


def parcels(start: str, name: str, kind: str) -> str:
    """One of a parcellation's files. sMRIPrep would take a dseg with no `desc` for the tissues."""
    endings = {"parcels": "dseg.nii.gz", "parcel_labels": "dseg.tsv"}
    return f"{start}_desc-{name}_{endings.get(kind, 'regions.tsv')}"


def parcellation(name: str) -> str:
    """What a label map is called in its results' names, from its file's."""
    pairs = (part.partition("-") for part in _parts(name))
    values = [value for key, _, value in pairs if key in ("atlas", "seg", "desc")]
    words = "".join(values) or without_extension(name).removesuffix("_dseg")
    return re.sub("[^A-Za-z0-9]", "", words)[:_LONGEST_LABEL] or "parcels"


def transform(start: str, source: str, target: str, extension: str) -> str:
    """The file that takes images from `source` to `target`, as sMRIPrep names it."""
    return f"{start}_from-{source}_to-{target}_mode-image_xfm{extension}"


def preproc(start: str, suffix: str, desc: str = "preproc") -> str:
    return f"{start}_desc-{desc}_{suffix}.nii.gz"


def biasfield(start: str, suffix: str) -> str:
    return f"{start}_desc-{suffix}_biasfield.nii.gz"
