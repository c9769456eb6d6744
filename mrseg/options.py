"""Every setting's name, default and help. Command-line flags and Nipype traits derive from here."""

from __future__ import annotations

import math
import os
import reprlib
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from mrseg.errors import OptionError

# The choices of `mrseg warp`.
WAYS = ("atlas", "scan")
INTERPOLATIONS = ("linear", "nearest")

_ACCEPTED: dict[type, tuple[Any, str]] = {
    Path: ((str, os.PathLike), "a path"),
    bool: (bool, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
}
_RANGES = {
    "mask_on": (1, math.inf),
    "lesion_mask_on": (1, math.inf),
    "classes": (2, 32),
    "bias_degree": (0, 8),
    "beta": (0, 100),
    "threads": (1, math.inf),
}


def _setting(default: Any, kind: type, help: str, choices: tuple[Any, ...] = ()) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help, "choices": choices})


def flag(name: str) -> str:
    """A setting's name on the command line."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to segment. None means that mrseg chooses.

    Raises `OptionError` for a value out of range, and for a setting that would have no effect.
    """

    scan_contrasts: tuple[str, ...] | None = _setting(
        None,
        tuple,
        "each scan's contrast, in order (default: from its name, else its intensities)",
        ("T1w", "T2w", "PDw", "FLAIR"),
    )
    mask: Path | None = _setting(
        None, Path, "segment inside this mask instead of finding the brain"
    )
    mask_on: int | None = _setting(
        None, int, "the scan that the mask was drawn on, from 1 (default: by its grid)"
    )
    lesion_mask: Path | None = _setting(None, Path, "voxels to leave out of the fit and label 7")
    lesion_mask_on: int | None = _setting(
        None, int, "the scan that the lesion mask was drawn on, from 1 (default: by its grid)"
    )
    lesion_mask_as_wm: bool = _setting(
        False, bool, "count the lesion mask's voxels as lesions within WM, and not apart"
    )
    fill_lesions: bool = _setting(
        False, bool, "also write each scan with its lesions filled as normal WM"
    )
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
        None,
        int,
        "degree of the bias polynomial (default 4, or 10 for drop-out); 0 for no bias field",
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
    standard_space: bool = _setting(
        False, bool, "also write the maps on the atlas grid, and the transforms to and from it"
    )
    standard_resolution: int | None = _setting(
        None, int, "millimetres of TemplateFlow's grid for --standard-space (default 2)", (1, 2)
    )
    aligned_scans: bool = _setting(
        False, bool, "also write each corrected further scan on the first one's grid"
    )
    parcellation: Path | None = _setting(
        None, Path, "also measure the GM in each label of this map of the atlas's space"
    )
    nuisance_masks: bool = _setting(
        False, bool, "also write eroded masks of pure WM and ventricular CSF, for fMRI"
    )
    five_tissue: bool = _setting(False, bool, "also write MRtrix's five-tissue-type image")
    no_report: bool = _setting(False, bool, "do not write the HTML report")
    threads: int | None = _setting(None, int, "threads to use (default: every core available)")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None or setting.default is not None:
                object.__setattr__(self, setting.name, _checked(setting, value))
        for clashes, reason in self._clashes():
            if clashes:
                raise OptionError(reason)

    def _clashes(self) -> list[tuple[bool, str]]:
        needs_atlas = {
            "--atlas": self.atlas is not None,
            "--init atlas": self.init == "atlas",
            "--standard-space": self.standard_space,
            "--lesion-mask-as-wm": self.lesion_mask_as_wm,
            "--fill-lesions": self.fill_lesions,
            "--parcellation": self.parcellation is not None,
            "--nuisance-masks": self.nuisance_masks,
            "--five-tissue": self.five_tissue,
        }
        needs_neighbours = {
            "--connectivity": self.connectivity is not None,
            "--beta": self.beta is not None,
            "--contrast-sensitive": self.contrast_sensitive,
        }
        return [
            *(
                (given and self.no_atlas, f"{name} cannot go with --no-atlas; drop one of them")
                for name, given in needs_atlas.items()
            ),
            *(
                (
                    given and self.spatial == "none",
                    f"{name} has no effect with --spatial none; drop one of them",
                )
                for name, given in needs_neighbours.items()
            ),
            (
                self.beta == 0 and (self.connectivity is not None or self.contrast_sensitive),
                "--beta 0 switches neighbours off; drop --connectivity and --contrast-sensitive",
            ),
            (
                self.standard_resolution is not None and not self.standard_space,
                "--standard-resolution has no effect without --standard-space; add that",
            ),
            (
                self.standard_resolution is not None and self.atlas is not None,
                "--standard-resolution chooses among the bundled atlas's grids; drop it, since "
                "with --atlas the maps lie on the grid of its first template",
            ),
            (
                self.classes is not None and not self.no_atlas,
                "--classes needs --no-atlas, because an atlas fixes the classes",
            ),
            (
                self.selection is not None and self.classes != "auto",
                "--selection chooses the number of classes; add --no-atlas --classes auto",
            ),
            (
                self.selection == "stick-breaking" and self.model != "vb",
                "--selection stick-breaking is a variational method; use --model vb",
            ),
            (
                self.selection == "prune" and self.model == "em",
                "--selection prune needs a prior on the weights; use --model vb or map",
            ),
        ]


def _checked(setting: Field[Any], value: Any) -> Any:
    """The value as the setting's own type."""
    name, kind, choices = setting.name, setting.metadata["kind"], setting.metadata["choices"]
    if kind is tuple:
        items = tuple(value) if isinstance(value, list | tuple) else (value,)
        if not items or not all(isinstance(item, str) and item in choices for item in items):
            raise OptionError(
                f"{flag(name)} is {reprlib.repr(value)}; "
                f"give one of {', '.join(choices)} for each scan"
            )
        return items
    if name == "classes":
        if value == "auto":
            return value
        kind, value = int, int(value) if isinstance(value, str) and value.isdecimal() else value
    accepted, wanted = _ACCEPTED[kind]
    valid = (
        isinstance(value, accepted) and isinstance(value, bool) == (kind is bool) and value != ""
    )
    if choices:
        valid, wanted = valid and value in choices, "one of " + ", ".join(map(str, choices))
    if name in _RANGES:
        low, high = _RANGES[name]
        valid = valid and low <= value <= high
        wanted += f" from {low}" + (f" to {high}" if high < math.inf else " up")
    if not valid:
        shown = repr(value) if isinstance(value, str | Real | None) else f"a {type(value).__name__}"
        raise OptionError(
            f"{flag(name)} is {shown}; give {'auto or ' * (name == 'classes')}{wanted}"
        )
    return kind(value)
