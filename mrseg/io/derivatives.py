"""Writing a segmentation's files, without replacing an input or another scan's results."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from mrseg.core.atlas import TISSUES
from mrseg.core.results import Segmentation
from mrseg.core.threads import limit_threads, parallel_map
from mrseg.core.volume import Source
from mrseg.errors import OutputError
from mrseg.io import grid_metadata, names, sidecar
from mrseg.io.contents import (
    ENDINGS,
    VOLUMES_HEADING,
    Contents,
    Text,
    Writer,
    contents_of,
    save_text,
    split_key,
)
from mrseg.io.parcellations import table_beside
from mrseg.io.staging import EARLIER, check_writable, leftovers, publish, staging, writing
from mrseg.options import Options

# A result's key, its file's name, and what writes it to a path.
Output = tuple[str, str, Writer]
# "results" allows replacing mrseg's own results of another scan, and no other file.
Overwrite = bool | Literal["results"]


def check_destination(
    folder: Path,
    sources: Sequence[Source],
    options: Options,
    *,
    stem: str | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Refuse, before the work, whatever `write` can already be seen to refuse."""
    check_writable(folder)
    stem = stem or names.stem(sources[0].name)
    common = names.common_names(stem)
    expected = [common[key] for key in ("dseg", "labels", "mask", "volumes", "sidecar")]
    if not options.no_atlas and not options.atlas:
        expected += [names.probseg(stem, tissue) for tissue in TISSUES]
        expected += [common[key] for key in ("regions", "region_labels", "region_volumes")]
        expected += [common["wmh"], common["lesion_volumes"]]
    contrasts = [source.contrast for source in sources if source.contrast]
    if len(contrasts) == len(sources):
        stems = names.scan_stems(stem, [source.name for source in sources], contrasts)
        expected += map(names.preproc, stems, contrasts)
    with writing(folder):
        _replaceable(folder, stem, expected, sources, options, overwrite)


def write(
    segmentation: Segmentation,
    folder: str | os.PathLike[str],
    *,
    report: Text | None = None,
    stem: str | None = None,
    overwrite: Overwrite = False,
) -> dict[str, Path]:
    """Write every result, or none, and return their paths by key.

    `report` is the page, or a function that renders it while the images are compressed.
    `stem` begins every name, in place of the first scan's name.
    `overwrite` allows replacing another scan's results; inputs are never replaced.
    """
    contents = contents_of(segmentation, report)
    return write_contents(contents, folder, stem=stem, overwrite=overwrite)


def write_contents(
    contents: Contents,
    folder: str | os.PathLike[str],
    *,
    stem: str | None = None,
    overwrite: Overwrite = False,
) -> dict[str, Path]:
    """As `write`, for a result that may have been made in another process."""
    folder, options, sources = Path(folder), contents.options, contents.sources
    stem = stem or names.stem(sources[0].name)
    common = names.common_names(stem)
    outputs = list(_named(contents, stem))
    files = {key: name for key, name, _ in outputs} | {"sidecar": common["sidecar"]}
    about = grid_metadata.of_scan(common["dseg"], contents.grids[0])
    record = sidecar.to_json(contents.record | {"Outputs": files} | about)
    outputs.append(("sidecar", common["sidecar"], partial(save_text, record)))
    with limit_threads(options.threads), staging(folder, common["sidecar"]) as stage:
        parallel_map(lambda output: output[2](stage / output[1]), outputs)
        earlier = _replaceable(folder, stem, files.values(), sources, options, overwrite)
        publish(stage, list(files.values()), sorted(earlier - set(files.values())))
    return {key: folder / name for key, name in files.items()}


def _named(contents: Contents, stem: str) -> Iterator[Output]:
    """Each file, and the JSON file beside it if there is anything to say in one."""
    for key, writer in contents.writers.items():
        kind, which = split_key(key)
        name, about = _name_and_metadata(contents, stem, kind, which)
        yield key, name, writer
        if about:
            beside = name.removesuffix(".nii.gz") + ".json"
            yield (
                f"{kind}_sidecar_{which}".rstrip("_"),
                beside,
                partial(save_text, sidecar.to_json(about)),
            )


def _name_and_metadata(
    contents: Contents, stem: str, kind: str, which: str
) -> tuple[str, dict[str, Any]]:
    """`which` is a scan's index, a tissue's name, or which of a few files of that kind."""
    contrasts = [each["Contrast"] for each in contents.record["Inputs"]]
    stems = names.scan_stems(stem, [source.name for source in contents.sources], contrasts)
    if kind in ("preproc", "biasfield", "aligned", "alignment", "filled"):
        return _of_a_scan(contents, stems, contrasts, kind, int(which))
    if kind in ("standard", "modulated", "warped", "xfm"):
        return _in_standard_space(contents, stem, contrasts[0], kind, which)
    if kind in ("parcels", "parcel_labels", "parcel_volumes"):
        return names.parcels(stem, which, kind), {}
    if kind == "nuisance":
        name = names.nuisance_mask(stem, which)
    else:
        name = names.probseg(stem, which) if which else names.common_names(stem)[kind]
    is_map = name.endswith(("_probseg.nii.gz", "_mask.nii.gz"))  # a dseg inherits the sidecar
    return name, grid_metadata.of_scan(name, contents.grids[0]) if is_map else {}


def _of_a_scan(
    contents: Contents, stems: list[str], contrasts: list[str], kind: str, index: int
) -> tuple[str, dict[str, Any]]:
    stem, contrast, grid = stems[index], contrasts[index], contents.grids[index]
    if kind == "biasfield":
        return names.biasfield(stem, contrast), {}
    if kind == "alignment":
        source = "orig" if contrast == contrasts[0] else contrast
        return names.transform(stem, source, contrasts[0], ENDINGS[kind]), {}
    if kind == "aligned":
        stem, grid = names.on_first_scan(stem, contrasts[0]), contents.grids[0]
    name = names.preproc(stem, contrast, "filled" if kind == "filled" else "preproc")
    about = grid_metadata.of_scan(name, grid)
    return name, {"SkullStripped": contents.record["SkullStripped"]} | about


def _in_standard_space(
    contents: Contents, stem: str, contrast: str, kind: str, which: str
) -> tuple[str, dict[str, Any]]:
    assert contents.standard
    (space, grid), about = contents.standard, {}
    if kind == "xfm":
        source, target = (contrast, space) if which == "to_atlas" else (space, contrast)
        return names.transform(stem, source, target, ENDINGS[kind]), {}
    stem = names.in_space(stem, space, contents.options.standard_resolution)
    if kind != "warped":
        name = names.probseg(stem, which, kind == "modulated")
    elif which in ("wmh", "wmh_modulated"):
        name = names.probseg(stem, "WMH", which != "wmh")
    elif which == "scan":
        name = names.preproc(stem, contrast)
        about = {"SkullStripped": contents.record["SkullStripped"]}
    else:
        name = names.lesion(stem) if which == "lesion" else names.common_names(stem)["mask"]
    return name, about | grid_metadata.of_atlas(name, grid, contents.options.atlas)


def _replaceable(
    folder: Path,
    stem: str,
    files: Iterable[str],
    sources: Sequence[Source],
    options: Options,
    overwrite: Overwrite,
) -> set[str]:
    """The files of the earlier result that this one supersedes. Refuses to replace any other."""
    paths = [*(source.path for source in sources), options.mask, options.lesion_mask]
    if options.parcellation:
        paths += [options.parcellation, table_beside(options.parcellation)]
    earlier = _earlier_files(names.sidecar_path(folder, stem), sources[0], bool(overwrite))
    if overwrite and not earlier and _has_lost_its_sidecar(folder, stem):
        earlier = set(files)
    return superseded(folder, files, earlier, paths, f"this {sources[0].name}", overwrite)


def superseded(
    folder: Path,
    files: Iterable[str],
    earlier: set[str],
    inputs: Iterable[Path | None],
    owner: str,
    overwrite: Overwrite,
) -> set[str]:
    """Those of the `earlier` results that may go. Refuses if `files` would replace any other."""
    present_inputs = [path for path in inputs if path and path.exists()]

    def is_input(path: Path) -> bool:
        return path.exists() and any(map(path.samefile, present_inputs))

    for path in (folder / name for name in files):
        if is_input(path):
            raise OutputError(f"{path}: is an input, and would be replaced; choose another folder")
        if path.is_dir():
            raise OutputError(f"{path}: is a folder, and would be replaced; move it away")
        if os.path.lexists(path) and path.name not in earlier and overwrite is not True:
            raise OutputError(
                f"{path}: exists, and is not a result of {owner}; "
                "choose another folder, or pass --overwrite"
            )
    present = {entry.name for entry in folder.iterdir()} if earlier else set()
    return {
        name
        for name in earlier & present
        if not is_input(folder / name) and not (folder / name).is_dir()
    }


def _has_lost_its_sidecar(folder: Path, stem: str) -> bool:
    """Whether mrseg's table of volumes shows a result whose sidecar is damaged or deleted."""
    table = folder / names.common_names(stem)["volumes"]
    return table.is_file() and table.read_text(errors="replace").startswith(VOLUMES_HEADING)


def _earlier_files(marker: Path, source: Source, any_scan: bool) -> set[str]:
    """What earlier runs on this scan wrote, including a run killed while it moved its files in."""
    candidates = [marker]
    if not marker.exists():
        candidates = [
            path
            for stage in leftovers(marker.parent, marker.name)
            for path in stage.rglob("*_dseg.json")
            if (stage / EARLIER).exists()
        ]
    return {
        name
        for record in map(sidecar.read, candidates)
        if record and (any_scan or record["Inputs"][0]["SHA256"] == source.sha256)
        for name in record["Outputs"].values()
    }
