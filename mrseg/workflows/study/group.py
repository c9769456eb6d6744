"""The group level: one table and one page for the whole study."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from mrseg.errors import OutputError
from mrseg.io import findings, sidecar
from mrseg.io.bids import describe_derivative
from mrseg.io.damage import is_filled
from mrseg.io.failures import without_folders
from mrseg.io.participants import find_table, read_participants
from mrseg.io.staging import write_file, writing
from mrseg.io.tsv import to_tsv
from mrseg.options import Options
from mrseg.report.group import render
from mrseg.report.methods import Method
from mrseg.workflows.study.census import Result, take_census, unfetched
from mrseg.workflows.study.group_change import change_files, date_notes, find_people
from mrseg.workflows.study.group_regions import identities, lesion_columns, region_files
from mrseg.workflows.study.plan import Request
from mrseg.workflows.study.review import join_review

Row = dict[str, object]

_OWN_FILE = re.compile(rb"\Aparticipant_id\t(session_id\t)?scan\s|<title>[^<]* - mrseg</title>")
_HEAD_BYTES = 4096
_HIDDEN_SKULL = f"stripping, a mask or --no-atlas hid the skull, so {findings.NOT_INTRACRANIAL}"
# Options that say what a scan's files are, or which to write, and not how it is segmented.
_NOT_METHOD = (
    *("scan_contrasts", "mask_on", "lesion_mask", "lesion_mask_on"),
    *("no_report", "standard_space", "standard_resolution", "aligned_scans"),
    *("lesion_mask_as_wm", "fill_lesions", "parcellation", "nuisance_masks", "five_tissue"),
)


@dataclass(frozen=True)
class Summary:
    segmented: int
    doubtful: int
    failures: dict[str, str]  # by name
    left_out: dict[str, str]
    notes: list[str]  # warnings about the whole table
    remarks: list[str]  # no reasons for doubt
    files: list[Path]


def summarise(request: Request) -> Summary:
    """Write the tables and, unless the options say not to, group_report.html."""
    folder, census = request.derivative, take_census(request)
    results = list(census.results.values())
    rows = _aligned(results)
    notes = [*_mixed_methods(results), *_mixed_totals(results), *_caveats(results)]
    marks, unused = join_review(rows, results, request)
    participants, unmatched = _join(rows, results, request.source)
    joined = [*participants, "review"]
    covariates = {str(row["scan"]): {name: row[name] for name in joined} for row in rows}
    people = find_people(results, folder)
    long_tables, about_change = change_files(results, people, folder, covariates)
    notes += [*unused, *unmatched, *date_notes(people, request.source), *about_change]
    remarks = _remarks(results)
    with writing(folder):
        describe_derivative(folder)
    files = {folder / "group_volumes.tsv": _as_tsv(rows)} | region_files(results, folder)
    files |= long_tables
    if not request.options.no_report:
        reports = {
            result.name: result.path.with_name(report)
            for result in results
            if (report := result.record["Outputs"].get("report"))
        }
        roots = (request.source, folder)
        files[folder / "group_report.html"] = render(
            rows,
            {name: without_folders(cause, roots) for name, cause in census.failures.items()},
            left_out=census.left_out,
            notes=[without_folders(note, roots) for note in notes],
            remarks=remarks,
            participants=participants,
            marks=marks,
            methods=[Method.of_sidecar(result.record) for result in results],
            regions={result.name: result.record.get("RegionsMl") or {} for result in results},
            reports=reports,
            people={each.name: each.report for each in people if each.report},
            folder=folder,
        )
    if not request.overwrite:
        _check_own(files)
    for path, text in files.items():
        write_file(path, text)
    doubtful = sum(bool(row["warnings"]) for row in rows)
    return Summary(
        len(rows), doubtful, census.failures, census.left_out, notes, remarks, list(files)
    )


def _check_own(paths: Iterable[Path]) -> None:
    for path in filter(is_filled, paths):
        with writing(path.parent), path.open("rb") as file:
            is_own = _OWN_FILE.search(file.read(_HEAD_BYTES))
        if not is_own:
            raise OutputError(
                f"{path}: exists, and was not made by mrseg; move it away, or pass --overwrite"
            )


def _aligned(results: Sequence[Result]) -> list[Row]:
    """A row for each scan, all with the same columns."""
    records = {result.name: result.record for result in results}
    classes = dict.fromkeys(key for record in records.values() for key in record["VolumesMl"])
    volumes = sorted(classes, key=lambda key: key == "total")
    metrics = dict.fromkeys(key for record in records.values() for key in record["Quality"])
    return [
        identity
        | {f"{key}_ml": record["VolumesMl"].get(key) for key in volumes}
        | lesions
        | {"total_is_intracranial": record["TotalIsIntracranial"]}
        | {key: record["Quality"].get(key) for key in metrics}
        | {"contrasts": _contrasts(record), "warnings": record["Warnings"]}
        | {"mrseg_version": record["Version"], "mrseg_options": _options_text(record)}
        for record, identity, lesions in zip(
            records.values(), identities(results), lesion_columns(results), strict=True
        )
    ]


def _contrasts(record: dict[str, Any]) -> str:
    return "+".join(each["Contrast"] for each in record["Inputs"])


def _method(record: dict[str, Any]) -> dict[str, object]:
    """The options that bear on the volumes and are not at their defaults."""
    defaults = sidecar.settings(Options())
    method = {
        key: value
        for key, value in record["Options"].items()
        if key not in _NOT_METHOD and value != defaults.get(key)
    }
    if sidecar.template_of(record):
        method["longitudinal"] = True
    if "mask" in method:  # each scan has its own
        method["mask"] = True
    if atlas := method.get("atlas"):
        content = json.dumps(atlas["SHA256"], sort_keys=True).encode()
        method["atlas"] = f"{atlas['Name']}@{sha256(content).hexdigest()[:8]}"
    return method


def _options_text(record: dict[str, Any]) -> str:
    method = sorted(_method(record).items())
    words = (key if value is True else f"{key}={value}" for key, value in method)
    return " ".join(words) or "default"


def _mixed_methods(results: Sequence[Result]) -> list[str]:
    """Volumes can be compared only if they were made alike."""
    methods = [
        _method(each.record)
        | {"version": each.record["Version"], "contrasts": _contrasts(each.record)}
        for each in results
    ]
    counts = {
        key: Counter(str(method.get(key, "default")) for method in methods)
        for key in dict.fromkeys(key for method in methods for key in method)
    }
    differing = {key: count for key, count in counts.items() if len(count) > 1}
    if not differing:
        return []
    return [
        f"The scans were not all segmented alike: {', '.join(differing)}",
        *(
            f"Scans by {key}: {', '.join(f'{value} ({n})' for value, n in count.most_common())}"
            for key, count in differing.items()
        ),
    ]


def _without_skull(results: Sequence[Result]) -> list[str]:
    return [each.name for each in results if not each.record["TotalIsIntracranial"]]


def _mixed_totals(results: Sequence[Result]) -> Iterator[str]:
    if 0 < len(names := _without_skull(results)) < len(results):
        yield (
            "Do not pool total_ml or CSF_ml across total_is_intracranial: in "
            f"{len(names)} of {len(results)} scans {_HIDDEN_SKULL}: {', '.join(names)}"
        )


def _remarks(results: Sequence[Result]) -> list[str]:
    everywhere = 0 < len(_without_skull(results)) == len(results)
    return [f"In every scan {_HIDDEN_SKULL}"] if everywhere else []


def _caveats(results: Sequence[Result]) -> Iterator[str]:
    lists = {
        "Rows kept, though their scans are links to content that is not fetched": [
            scan.name if scan.name.startswith(each.name) else f"{each.name} ({scan.name})"
            for each in results
            for scan in unfetched(each)
        ],
        "Segmented without the lesion mask that the study holds": [
            each.name
            for each in results
            if each.lesion and not each.record["Options"]["lesion_mask"]
        ],
        "Rows kept, though some of their result files are missing or empty": [
            each.name
            for each in results
            if not all(is_filled(each.path.parent / at) for at in each.record["Outputs"].values())
        ],
    }
    return (f"{what}: {', '.join(names)}" for what, names in lists.items() if names)


def _join(rows: list[Row], results: Sequence[Result], source: Path) -> tuple[list[str], list[str]]:
    """Add the participants' table to each row. Returns its headings, and who is not in it."""
    path, notes = find_table(source)
    if path is None or not rows:
        return [], notes
    table = read_participants(path)
    headings = {name: f"participants_{name}" if name in rows[0] else name for name in table.columns}
    absent = {}
    for row, result in zip(rows, results, strict=True):
        cells = table.row_of(result.subject)
        if cells is None:
            rivals = " or ".join(table.namesakes(result.subject))
            doubt = f" (spelled {result.subject}, which is not {rivals})"
            absent[row["participant_id"]] = doubt if rivals else ""
        row.update({heading: (cells or {}).get(name) for name, heading in headings.items()})
    listed = ", ".join(f"{subject}{doubt}" for subject, doubt in absent.items())
    if absent:
        notes.append(f"{path}: has no row for {listed}")
    return list(headings.values()), notes


def _as_tsv(rows: list[Row]) -> str:
    return to_tsv(
        [rows[0] if rows else ["participant_id", "scan"], *(row.values() for row in rows)]
    )
