"""The JSON record of a run: what went in, how it was fitted, and what came out."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mrseg.core.results import LESION_LABEL, Segmentation
from mrseg.core.volume import Source
from mrseg.derived.regions import parcel_tables, region_table
from mrseg.io import findings, links, names
from mrseg.io.atlases import atlas_files
from mrseg.io.damage import is_whole
from mrseg.io.nifti import file_hash
from mrseg.io.parcellations import table_beside
from mrseg.options import Options
from mrseg.version import __version__

FORMAT_VERSION = 1
MASKS = ("mask", "lesion_mask")  # the options that name a file of each scan's own
_NEEDED = {"Version": str, "Inputs": list, "Warnings": list} | dict.fromkeys(
    ("Options", "Outputs", "VolumesMl", "Quality"), dict
)


def describe(segmentation: Segmentation, outputs: dict[str, str]) -> dict[str, Any]:
    """Files appear by name only, and nothing depends on the time, the host or the threads."""
    model, registration = segmentation.model, segmentation.registration
    sources = [scan.source for scan in segmentation.scans]
    alignments = [alignment.affine for alignment in registration.alignments]
    transform, regions = segmentation.to_atlas, region_table(segmentation)
    visit = segmentation.visit
    return {
        "GeneratedBy": "mrseg",
        "Version": __version__,
        "FormatVersion": FORMAT_VERSION,
        "Options": settings(segmentation.options),
        "Inputs": [
            _describe_input(*each)
            for each in zip(sources, segmentation.contrasts, alignments, strict=True)
        ],
        "Outputs": outputs,
        "Warnings": segmentation.warnings,
        "Notes": findings.notes(segmentation),
        "VolumesMl": segmentation.volumes_ml,
        "TotalIsIntracranial": segmentation.total_is_intracranial,
        "RegionsMl": regions.volumes_ml if regions else {},
        "ParcellationsMl": {
            name: table.volumes_ml for name, table in parcel_tables(segmentation).items()
        },
        "Lesions": findings.describe_lesions(segmentation),
        "Unexplained": findings.describe_anomalies(segmentation),
        "Labels": labels(segmentation),
        "Quality": segmentation.quality,
        "SkullStripped": registration.stripped,
        "Longitudinal": visit
        and {"Template": visit.template, "Drift": visit.drift, "Sharpness": visit.sharpness},
        "AtlasTransform": transform
        and {
            "Affine": transform.affine,
            "Similarity": registration.similarity,
            "NonLinear": transform.displacement is not None,
            **({"Supplied": True} if registration.supplied else {}),
        },
        "Model": {
            "Classes": list(segmentation.fractions),
            "ClassMeans": model.class_means,
            "Noise": model.noise,
            "Beta": model.beta,
            "BiasDegree": model.bias_degree,
            "Means": model.means,
            "Covariances": model.covariances,
            "Weights": model.weights,
            "Fractions": model.fractions,
        },
        "Convergence": [
            {"Stage": trace.stage, "Converged": trace.converged, "Bounds": trace.bounds}
            for trace in model.traces
        ],
    }


def labels(segmentation: Segmentation) -> dict[str, int]:
    """Each code in the dseg, by name."""
    lesion = {"lesion": LESION_LABEL} if segmentation.has_lesion else {}
    return segmentation.codes | lesion


def to_json(record: dict[str, Any]) -> str:
    return json.dumps(_plain(record), indent=2) + "\n"


def read(path: Path) -> dict[str, Any] | None:
    """A sidecar that mrseg wrote in this format, or None if the file is anything else."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    ours = isinstance(record, dict) and record.get("GeneratedBy") == "mrseg"
    if not ours or record.get("FormatVersion") != FORMAT_VERSION:
        return None
    if not all(isinstance(record.get(key), kind) for key, kind in _NEEDED.items()):
        return None
    # An option that came after the file was written had no effect on it, like its default.
    record["Options"] = settings(Options()) | record["Options"]
    record.setdefault("TotalIsIntracranial", findings.total_was_intracranial(record))
    return record


def is_current(
    folder: Path,
    scans: Sequence[Path],
    options: Options,
    *,
    stem: str | None = None,
    template: str | None = None,
) -> bool:
    """Whether `folder` holds whole results of these very scans, options and version of mrseg.

    `template` is that of the person's visits, or None for a result of these scans alone.
    """
    record = read(names.sidecar_path(folder, stem or names.stem(scans[0].name)))
    if record is None or record["Version"] != __version__ or len(record["Inputs"]) != len(scans):
        return False
    wanted = settings(options)
    inputs = list(zip(scans, record["Inputs"], strict=True))
    for name in MASKS:  # one that is not fetched cannot be hashed
        if (path := getattr(options, name)) and (used := record["Options"][name]):
            inputs.append((path, used))
            wanted[name]["SHA256"] = used["SHA256"]
    return (
        record["Options"] == wanted
        and template_of(record) == template
        and all(links.may_hold(path, used["SHA256"]) for path, used in inputs)
        and all(is_whole(folder / name) for name in record["Outputs"].values())
        and _tissues(folder / record["Outputs"]["volumes"]) == list(record["VolumesMl"])
    )


def template_of(record: dict[str, Any]) -> str | None:
    """What a result shares with the person's other visits; None if it was made alone."""
    return (record.get("Longitudinal") or {}).get("Template")


def _tissues(table: Path) -> list[str]:
    """A table that was cut at the end of a line looks whole by itself."""
    return [line.partition("\t")[0] for line in table.read_text("utf-8").splitlines()[1:]]


def settings(options: Options) -> dict[str, Any]:
    """The options as a sidecar holds them."""
    values = {
        name: _identify(value) if isinstance(value, Path) else _plain(value)
        for name, value in asdict(options).items()
        if name != "threads"
    }
    if options.parcellation:
        table = table_beside(options.parcellation)
        values["parcellation"]["Table"] = table and _identify(table)
    return values


def _identify(path: Path) -> dict[str, Any]:
    if not path.is_dir():
        return {"Name": path.name, "SHA256": file_hash(path) if path.exists() else None}
    hashes = {role: file_hash(file) for role, file in atlas_files(path).items()}
    return {"Name": path.resolve().name, "SHA256": hashes}


def _describe_input(source: Source, contrast: str, alignment: np.ndarray) -> dict[str, Any]:
    return {
        "Name": source.name,
        "SHA256": source.sha256,
        "Contrast": contrast,
        "Oriented": source.oriented,
        "Alignment": alignment,
        "Notes": source.notes,
    }


def _plain(value: Any) -> Any:
    """JSON's own types. It has no NaN, so that becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
