"""Every setting's name, default and help. Command-line flags and Nipype traits derive from here."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def _setting(default: Any, kind: type, help: str, choices: tuple[Any, ...] = ()) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help, "choices": choices})


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to segment. None means that mrseg chooses."""

    mask: Path | None = _setting(
        None, Path, "segment inside this mask instead of finding the brain"
    )
    lesion_mask: Path | None = _setting(None, Path, "voxels to leave out of the fit and label 7")
    atlas: Path | None = _setting(None, Path, "a folder with your own template and priors")
    no_atlas: bool = _setting(
        False, bool, "segment the non-zero voxels, or the mask, without priors"
    )
    classes: int | str | None = _setting(
        None, str, "without an atlas: the number of classes (default 3), or 'auto'"
    )
    selection: str | None = _setting(
        None,
        str,
        "how 'auto' chooses the number of classes (default bic)",
        ("bic", "prune", "stick-breaking"),
    )
    init: str | None = _setting(
        None,
        str,
        "where the mixture starts (default atlas, or kmeans without one)",
        ("atlas", "kmeans", "dual-em"),
    )
    model: str = _setting(
        "vb",
        str,
        "variational Bayes, maximum likelihood or maximum a posteriori",
        ("vb", "em", "map"),
    )
    student_t: bool = _setting(False, bool, "use Student-t components, and write an outlier map")
    no_partial_volume: bool = _setting(False, bool, "give each voxel one class, with no mixed ones")
    no_denoise: bool = _setting(False, bool, "classify the intensities as they are, however noisy")
    bias_degree: int | None = _setting(
        None, int, "degree of the bias polynomial; 0 for no bias field"
    )
    spatial: str = _setting(
        "nem", str, "neighbourhood EM, graph cuts or no spatial model", ("nem", "graphcut", "none")
    )
    connectivity: int | None = _setting(None, int, "neighbours of a voxel (default 6)", (6, 18, 26))
    beta: float | None = _setting(
        None, float, "how strongly neighbours agree (default: by the noise)"
    )
    contrast_sensitive: bool = _setting(
        False, bool, "weaken neighbours' pull across intensity edges"
    )
    standard_space: bool = _setting(False, bool, "also write the maps on the atlas grid")
    no_report: bool = _setting(False, bool, "do not write the HTML report")
    threads: int | None = _setting(None, int, "threads to use (default: every core available)")
