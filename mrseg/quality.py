"""Whether a result can be trusted."""

from __future__ import annotations

from dataclasses import replace

from mrseg.atlas import Atlas
from mrseg.maps import Segmentation


def assess(segmentation: Segmentation, atlas: Atlas | None) -> Segmentation:
    unsettled = [trace.stage for trace in segmentation.model.traces if not trace.converged]
    return replace(segmentation, warnings=tuple(f"{stage} did not converge" for stage in unsettled))
