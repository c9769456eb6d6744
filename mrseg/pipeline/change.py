"""Where a person's brain changed: each visit against earlier ones, in the mid-space."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mrseg.core.resample import resample, smooth
from mrseg.core.results import Segmentation
from mrseg.core.transform import Transform
from mrseg.core.volume import Volume, bounding_box, magnified
from mrseg.lesions.change import Growth, LesionView, growth
from mrseg.measures import tuning
from mrseg.pipeline.template import Template


@dataclass(frozen=True, eq=False)
class Compared:
    """One visit in the mid-space. Arrays lie on the grid of `Comparison.image`."""

    pose: Transform  # linear, from the mid-space to its first scan's world
    change: np.ndarray | None  # percent of local volume since the first visit; None for that one
    growth: Growth | None  # since the visit before; None if either has no FLAIR


class Comparison:
    """Takes the visits in their order, and remembers only the first and the last."""

    def __init__(self, template: Template) -> None:
        self._template = template
        box = bounding_box(template.mask.data > 0.5, 2)
        self._box, self._grid = box, template.mask.grid.crop(box).transposed()
        self.image = magnified(template.image, 1 / template.magnification)  # at its true size
        self.mask = template.mask.data > 0.5
        # A user's mask may take in the face.
        self.brain = Volume((template.envelope or template.mask).data > 0.5, self.image.affine)
        self._first: Volume | None = None
        self._last: LesionView | None = None

    def add(self, key: int, result: Segmentation) -> Compared:
        template, to_true_size = self._template, 1 / self._template.magnification
        warp = template.warps[key]
        assert warp.displacement
        grid = warp.displacement.grid
        sizes = smooth(warp.jacobian(grid), tuning.CHANGE_BLUR_MM / grid.spacing) / result.drift
        change = None
        if self._first is None:
            self._first = Volume(sizes, grid.affine)
        else:
            percent = 200 * (sizes - self._first.data) / (sizes + self._first.data)
            change = self._whole(resample(Volume(percent, grid.affine), self._grid)) * self.mask

        view = LesionView.of(result, self._grid, warp, template.magnification)
        grown = growth(self._last, view, self._grid.voxel_ml) if self._last and view else None
        self._last = view
        pose = Transform(template.poses[key]).magnified(to_true_size)
        return Compared(pose, change, grown and grown._replace(labels=self._whole(grown.labels)))

    def _whole(self, part: np.ndarray) -> np.ndarray:
        whole = np.zeros(self.mask.shape, part.dtype, order="F")
        whole[self._box] = part.T
        return whole
