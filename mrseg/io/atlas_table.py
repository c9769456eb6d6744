"""Reading and checking `atlas.json`. docs/atlases.md gives its format."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mrseg.core.atlas import STANDARD_TISSUES, TISSUES, Tissue
from mrseg.core.results import LESION_LABEL
from mrseg.errors import InputError

MANIFEST = "atlas.json"
_KEYS = (
    "space",
    "templates",
    "grid",
    "classes",
    "regions",
    "parcellations",
    "codes",
    "lesions",
    "from_space",
)
_NAME = re.compile("[A-Za-z0-9]+")  # names become parts of BIDS file names
_RESERVED = {"total", "lesion"}  # rows of the table of volumes
_MOST_ENTRIES = 200  # tissue labels are bytes
_MOST_GAUSSIANS = 8
_LARGEST_CODE = 65535

# `regions` is a short way to write these rows.
_REGIONS: dict[str, dict[str, Any]] = {
    "deepGM": {"tissue": "GM", "within": "GM"},
    "skull": {"tissue": None, "dark": True, "gaussians": 2},
    "scalp": {"tissue": None, "gaussians": 3},
    "air": {"tissue": None, "dark": True},
    "orbits": {"tissue": None, "gaussians": 3, "within": "scalp"},
}
_SURROUNDINGS = {"skull", "scalp", "air"}


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(_NAME.fullmatch(value)) and value not in _RESERVED


def _is_count(value: Any, most: int) -> bool:
    return type(value) is int and 1 <= value <= most


# A row's fields besides its prior: the test of each, and what to ask for.
_FIELDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "code": (lambda v: _is_count(v, _LARGEST_CODE), f"a whole number from 1 to {_LARGEST_CODE}"),
    "tissue": (lambda v: v is None or _is_name(v), "a name, or null outside the brain"),
    "intensity": (_is_name, "a name"),
    "gaussians": (lambda v: _is_count(v, _MOST_GAUSSIANS), f"from 1 to {_MOST_GAUSSIANS}"),
    "mixes": (lambda v: isinstance(v, list) and all(map(_is_name, v)), "a list of names"),
    "dark": (lambda v: isinstance(v, bool), "true or false"),
    "variable": (lambda v: isinstance(v, bool), "true or false"),
    "within": (_is_name, "a name"),
    "colour": (lambda v: bool(re.fullmatch("#[0-9a-fA-F]{6}", str(v))), "a colour like #f09a2a"),
}


@dataclass(frozen=True)
class Row:
    name: str
    file: Path
    group: str  # the key of atlas.json that lists it
    code: int | None
    colour: str | None


@dataclass(frozen=True)
class ClassEntry:
    """The rows that share their Gaussians, and what they say of them."""

    name: str
    rows: tuple[Row, ...]
    tissue: str | None
    gaussians: int
    within: str | None  # the class whose files include this one's prior
    dark: bool
    variable: bool
    mixes: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Table:
    """All that atlas.json says, with its defaults filled in."""

    path: Path
    space: str
    templates: tuple[tuple[str, Path], ...]
    tissues: tuple[Tissue, ...]
    classes: tuple[ClassEntry, ...]
    parcellations: tuple[tuple[str, Path, Path], ...]  # name, label map, table of names
    grid: Path | None  # an image on the priors' grid, where that is not the first template's
    freesurfer: bool  # the codes mean what FreeSurfer's do
    lesions: Path | None
    from_space: tuple[Path, ...]  # a displacement's x, y and z, or nothing

    @property
    def rows(self) -> list[Row]:
        return [row for each in self.classes for row in each.rows]

    @property
    def files(self) -> dict[str, Path]:
        """Each file that defines the atlas, by its role."""
        files = {MANIFEST: self.path} | {f"templates/{name}": at for name, at in self.templates}
        files |= {f"{row.group}/{row.name}": row.file for row in self.rows}
        for name, labels, names in self.parcellations:
            files |= {f"parcellations/{name}": labels, f"parcellations/{name}/names": names}
        optional = {"grid": self.grid, "lesions": self.lesions}
        files |= {f"from_space/{axis}": path for axis, path in enumerate(self.from_space)}
        return files | {role: path for role, path in optional.items() if path}


class _Fault(Exception):
    """What is wrong with the manifest, and the remedy."""


def read_table(folder: Path) -> Table:
    """Read the manifest in `folder`. Raises `InputError` if it breaks the format."""
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        return _table(path, manifest)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read ({error}); see docs/atlases.md") from error
    except _Fault as fault:
        raise InputError(f"{path}: {fault}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    for key, value in pairs:
        if found[key] != value:
            raise _Fault(f"{key!r} is given twice; keep one")
    return found


def _table(path: Path, manifest: Any) -> Table:
    if not isinstance(manifest, dict) or set(manifest) - set(_KEYS):
        raise _Fault(f"must be an object with only {', '.join(_KEYS)}")
    space = _named(manifest.get("space", "custom"))
    if manifest.get("codes", "FreeSurfer") != "FreeSurfer":
        raise _Fault("'codes' can only be FreeSurfer; leave it out if the codes are your own")
    templates = _section(manifest, "templates", 1)
    classes = _classes(_rows(path.parent, manifest))
    # The parts of one structure share its code.
    coded = {(row.code, each.tissue) for each in classes for row in each.rows if row.code}
    codes = Counter(code for code, _ in coded)
    if repeated := [code for code, count in codes.items() if count > 1]:
        raise _Fault(f"two classes have the code {min(repeated)}; change one")
    if "lesions" in manifest and not set(TISSUES) <= {each.tissue for each in classes}:
        raise _Fault("'lesions' needs the tissues GM, WM and CSF; add them, or leave it out")
    if "lesions" in manifest and any(str(each.tissue).upper() == "WMH" for each in classes):
        raise _Fault("the tissue WMH would share its map with 'lesions'; rename it, or drop them")
    shifts = manifest.get("from_space", [])
    if not isinstance(shifts, list) or len(shifts) not in (0, 3):
        raise _Fault("'from_space' must list three files: the displacement along x, y and z")
    return Table(
        path,
        space,
        tuple((name, _file(path.parent, name, file)) for name, file in templates.items()),
        _tissues(classes),
        classes,
        tuple(
            _parcellation(path.parent, name, entry)
            for name, entry in _section(manifest, "parcellations", 0).items()
        ),
        _file(path.parent, "grid", manifest["grid"]) if "grid" in manifest else None,
        "codes" in manifest,
        _file(path.parent, "lesions", manifest["lesions"]) if "lesions" in manifest else None,
        tuple(_file(path.parent, "from_space", file) for file in shifts),
    )


def _named(name: Any) -> str:
    if not _is_name(name):
        raise _Fault(f"rename {name!r}: names are letters and digits, and not total or lesion")
    return name


def _section(manifest: dict[str, Any], key: str, fewest: int) -> dict[str, Any]:
    entries = manifest.get(key, {})
    if not isinstance(entries, dict) or not fewest <= len(entries) <= _MOST_ENTRIES:
        raise _Fault(f"'{key}' must map {fewest} to {_MOST_ENTRIES} names to files")
    return {_named(name): entry for name, entry in entries.items()}


def _file(folder: Path, name: str, file: Any) -> Path:
    if not isinstance(file, str) or not (folder / file).is_file():
        raise _Fault(f"there is no file {file!r} for {name!r}; correct it")
    return folder / file


def _parcellation(folder: Path, name: str, entry: Any) -> tuple[str, Path, Path]:
    if not isinstance(entry, dict) or set(entry) != {"labels", "names"}:
        raise _Fault(f"the parcellation {name!r} must have two files, 'labels' and 'names'")
    return name, _file(folder, name, entry["labels"]), _file(folder, name, entry["names"])


def _rows(folder: Path, manifest: dict[str, Any]) -> list[tuple[Row, dict[str, Any]]]:
    """Each row, with its fields as they were given."""
    classes, regions = _section(manifest, "classes", 2), _section(manifest, "regions", 0)
    rows = []
    for name, entry in classes.items():
        given = entry if isinstance(entry, dict) else {"prior": entry}
        _check_fields(name, given)
        file = _file(folder, name, given.get("prior"))
        rows.append((Row(name, file, "classes", given.get("code"), given.get("colour")), given))
    if set(regions) - {"deepGM"} not in (set(), _SURROUNDINGS, _SURROUNDINGS | {"orbits"}):
        raise _Fault(
            "the regions can be deepGM; skull, scalp and air, all three or none; "
            "and with those, orbits"
        )
    for name in (name for name in _REGIONS if name in regions):
        row = Row(name, _file(folder, name, regions[name]), "regions", None, None)
        # A class may have a region's name, and stays apart from it.
        intensity = f"{name} region" if name in classes else name
        rows.append((row, _REGIONS[name] | {"intensity": intensity}))
    _check_distinct("classes", list(classes))
    return rows


def _intensity(row: Row, given: dict[str, Any]) -> str:
    return str(given.get("intensity") or given.get("tissue") or row.name)


def _check_fields(name: str, given: dict[str, Any]) -> None:
    for key, value in given.items():
        if key == "prior":
            continue
        if key not in _FIELDS:
            raise _Fault(f"{name!r} has a field {key!r}; choose from prior, {', '.join(_FIELDS)}")
        accepts, wanted = _FIELDS[key]
        if not accepts(value):
            raise _Fault(f"{name!r} has {key} {value!r}; give {wanted}")


def _check_distinct(kind: str, names: list[str]) -> None:
    if len({name.lower() for name in names}) < len(names):
        raise _Fault(f"two {kind} differ only in letter case; rename one")


def _classes(rows: list[tuple[Row, dict[str, Any]]]) -> tuple[ClassEntry, ...]:
    """Gather the rows by intensity. A row that names none has that of its tissue."""
    members: dict[str, list[Row]] = {}
    shared: dict[str, dict[str, Any]] = {}
    for row, given in rows:
        name = _intensity(row, given)
        members.setdefault(name, []).append(row)
        for key in sorted(
            given.keys() & {"tissue", "gaussians", "mixes", "within", "dark", "variable"}
        ):
            value = frozenset(given[key]) if key == "mixes" else given[key]
            if shared.setdefault(name, {}).setdefault(key, value) != value:
                raise _Fault(
                    f"{row.name!r} shares the intensity {name!r} but differs in {key}; "
                    "make them agree, or give it an intensity of its own"
                )
    classes = {}
    for name, own in members.items():
        said = shared.setdefault(name, {})
        tissue, gaussians = said.get("tissue", name), said.get("gaussians", 1)
        classes[name] = ClassEntry(
            name,
            tuple(own),
            tissue,
            gaussians,
            said.get("within"),
            said.get("dark", False),
            said.get("variable", False),
        )
    for each in classes.values():
        _check_links(each, shared[each.name].get("mixes", frozenset()), classes)

    def mix(one: ClassEntry, other: ClassEntry) -> bool:
        listed, listed_back = (shared[each.name].get("mixes") for each in (one, other))
        if listed is not None or listed_back is not None:
            return other.name in (listed or ()) or one.name in (listed_back or ())
        tissues = {one.tissue, other.tissue}
        return len(tissues) == 2 and None not in tissues

    mixed = (
        replace(one, mixes=frozenset(name for name, other in classes.items() if mix(one, other)))
        for one in classes.values()
    )
    # A part is never its tissue's main class, which is the first.
    return tuple(sorted(mixed, key=lambda each: each.within is not None))


def _check_links(entry: ClassEntry, mixes: frozenset[str], classes: dict[str, ClassEntry]) -> None:
    if unknown := mixes - (classes.keys() - {entry.name}):
        raise _Fault(
            f"{entry.name!r} mixes with {min(unknown)!r}, which is no other intensity; "
            f"choose from {', '.join(classes)}"
        )
    main = next(each for each in classes.values() if each.tissue == entry.tissue)
    if entry.variable and (entry.tissue != "CSF" or entry is main):
        raise _Fault(f"{entry.name!r} is variable, so list it as a class of CSF after the fluid")
    if entry.dark and entry.tissue is not None:
        raise _Fault(f"{entry.name!r} is dark, which only a class with the tissue null can be")
    if entry.within is None:
        return
    name, whole = entry.rows[0].name, classes.get(entry.within)
    if whole is None:
        raise _Fault(f"{name} is a part of the class {entry.within}; add that, or drop {name}")
    if whole.within is not None or whole.tissue != entry.tissue:
        raise _Fault(
            f"{name!r} is within {whole.name!r}, so give it that tissue and an intensity of "
            "its own; a part can have no parts"
        )


def _tissues(classes: tuple[ClassEntry, ...]) -> tuple[Tissue, ...]:
    """Some names steer the method, so a near miss would change the maps without a word."""
    names = list(dict.fromkeys(each.tissue for each in classes if each.tissue))
    _check_distinct("tissues", names)
    if len(names) < 2:
        raise _Fault("the classes must make up at least two tissues; give them their 'tissue'")
    rows = {row.name: row for each in classes for row in each.rows if row.group == "classes"}
    tissues, taken = [], {LESION_LABEL, *(STANDARD_TISSUES[n].code for n in TISSUES if n in names)}
    for name in names:
        if name.upper() in TISSUES and name not in TISSUES:
            raise _Fault(f"rename {name!r} to {name.upper()!r}, by which it is known")
        if name.lower() in _SURROUNDINGS | {"none", "null"}:
            raise _Fault(
                f"{name!r} is not brain; give it the tissue null, without quotes, "
                "or move it from classes to regions"
            )
        code, colour = (rows[name].code, rows[name].colour) if name in rows else (None, None)
        if name not in TISSUES and code is not None and (code in taken or code > 255):
            raise _Fault(f"the tissue {name!r} cannot have the code {code}; choose 8 to 255")
        tissues.append(replace(STANDARD_TISSUES.get(name, Tissue(name, code)), colour=colour))
    return tuple(tissues)
