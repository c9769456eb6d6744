"""Whether a person's visits were scanned alike. Any difference can pass for change."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mrseg.core.results import Segmentation
from mrseg.measures import tuning


@dataclass(frozen=True, eq=False)
class Protocol:
    """How one visit was scanned, as far as its first scan shows."""

    spacing: np.ndarray
    contrast: float  # the widest gap between solid tissues, as a part of the brighter
    noise: float  # as a part of that gap
    sharpness: float
    drift: float
    stripped: bool
    coverage: float  # the part of the brain in view
    stated: Mapping[str, Any]  # what the scanner said
    has_lesion: bool = False  # a lesion mask that is counted apart

    @classmethod
    def of(cls, result: Segmentation, coverage: float, stated: Mapping[str, Any]) -> Protocol:
        assert result.visit
        solid = result.model.class_means[[not each.fluid for each in result.tissues], 0]
        gap = float(np.ptp(solid)) or float(solid.max())
        return cls(
            result.scans[0].grid.spacing,
            gap / float(solid.max()),
            float(result.model.noise[0]) / gap,
            result.visit.sharpness,
            result.drift,
            result.registration.stripped,
            coverage,
            stated,
            result.has_lesion,
        )


def differences(visits: Mapping[str, Protocol]) -> Iterator[str]:
    """A warning for each way in which the visits, by name, differ enough to fake change."""

    def ends(value: Callable[[Protocol], float]) -> tuple[float, float, str, str]:
        least, most = (f(visits, key=lambda name: value(visits[name])) for f in (min, max))
        return value(visits[least]), value(visits[most]), least, most

    def listed(text: Callable[[Protocol], object]) -> str:
        return ", ".join(f"{text(each)} in {name}" for name, each in visits.items())

    spacings = np.array([each.spacing for each in visits.values()])
    if (spacings.max(0) > tuning.SAME_VOXELS * spacings.min(0)).any():
        sizes = listed(lambda each: " x ".join(f"{mm:.3g}" for mm in each.spacing) + " mm")
        yield f"the voxels differ ({sizes}), which can pass for change"
    low, high, least, most = ends(lambda each: each.contrast)
    if high > tuning.SAME_CONTRAST * low:
        yield (
            f"the tissues' contrast is {high / low - 1:.0%} higher in {most} than in {least}, "
            "as with another sequence, which can pass for change"
        )
    low, high, least, most = ends(lambda each: max(each.noise, tuning.HARMLESS_NOISE))
    if high > tuning.SAME_NOISE * low:
        yield f"{most} is much noisier than {least}, which can pass for a loss of GM"
    low, high, least, most = ends(lambda each: each.sharpness)
    if high - low > tuning.SAME_SHARPNESS:
        yield f"{least} is more blurred than {most}, as by movement, which can pass for change"
    low, high, least, most = ends(lambda each: each.drift)
    if high > tuning.SAME_SKULL * low:
        yield (
            f"the skull holds {high / low - 1:.1%} more in {most} than in {least}; that was taken "
            "for the scanner's error and cancelled, so if the head has grown, pass --keep-scale"
        )
    low, high, least, most = ends(lambda each: each.stripped)
    if high > low:
        yield f"{most} was stripped of its skull and {least} was not, so all share its mask"
    low, high, least, most = ends(lambda each: each.coverage)
    if high - low > tuning.SAME_COVERAGE:
        yield f"{least} misses {high - low:.0%} of the brain, which is left out of every visit"
    low, high, least, most = ends(lambda each: each.has_lesion)
    if high > low:
        yield (
            f"{most} has a lesion mask and {least} has none; its voxels count as no tissue, "
            "which can pass for change"
        )
    for key in dict.fromkeys(key for each in visits.values() for key in each.stated):
        values = [each.stated[key] for each in visits.values() if key in each.stated]
        if not all(_is_same(value, values[0]) for value in values):
            shown = listed(lambda each: each.stated.get(key, "unknown"))  # noqa: B023
            yield f"{key} differs ({shown}), which can pass for change"


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, int | float) and isinstance(other, int | float):
        return abs(one - other) <= tuning.SAME_SETTING * max(abs(one), abs(other))
    return str(one).casefold().split() == str(other).casefold().split()
