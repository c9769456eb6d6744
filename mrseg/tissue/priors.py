"""What is known of the voxels before their intensities are seen."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mrseg.atlas import TISSUES, Atlas, AtlasTransform
from mrseg.resample import resample, sample, smooth
from mrseg.threads import parallel_map, spans
from mrseg.tissue.layout import Layout
from mrseg.tissue.voxels import Voxels
from mrseg.volume import Volume

# Added to each class's prior, so that clear intensities overrule the atlas anywhere: in large
# ventricles, for instance.
_DOUBT = 0.05
_BEYOND_IS_CSF = 0.7  # of a voxel in the mask that lies outside the atlas's skull


@dataclass(frozen=True, eq=False)
class Priors:
    """`maps` holds the pure components' priors in the atlas; or, with no atlas, their weights."""

    voxels: Voxels
    maps: Volume | np.ndarray
    transform: AtlasTransform | None
    rim: np.ndarray  # bool, on the voxels' grid: where CSF may be mixed with bone

    def pure(self, indices: np.ndarray) -> np.ndarray:
        """(pure component, point)"""
        if isinstance(self.maps, Volume):
            return sample(self.maps, self.voxels.grid, indices, self.transform, fill=None)
        return np.repeat(self.maps.astype(np.float32)[:, None], indices.shape[1], axis=1)

    def groups(self, layout: Layout, indices: np.ndarray) -> np.ndarray:
        """(group, point), not normalised."""
        return layout.priors(self.pure(indices), self.rim[*indices])

    def log_everywhere(self, layout: Layout) -> np.ndarray:
        """The logarithm of `groups` at all the points, in pieces that fit the cache."""
        out = np.empty((len(layout.ties), len(self.voxels)), np.float32)

        def fill(span: tuple[int, int]) -> None:
            points = slice(*span)
            np.log(self.groups(layout, self.voxels.lattice.indices(points)), out=out[:, points])

        parallel_map(fill, spans(len(self.voxels), 1 << 17))
        return out


def fluid_is_blank(priors: Priors, layout: Layout, image: np.ndarray) -> bool:
    """Whether the tool that stripped this brain also blanked its ventricles."""
    if not isinstance(priors.maps, Volume) or not set(TISSUES) <= set(layout.classes):
        return False
    middle = tuple(slice(size // 4, size - size // 4, 2) for size in image.shape)
    grid = priors.voxels.grid.crop(middle)
    maps = dict(zip(layout.classes, resample(priors.maps, grid, priors.transform), strict=False))
    ventricles = (maps["CSF"] > 0.6) & (smooth(maps["WM"], 5 / grid.spacing) > 0.3)
    values = image[middle][ventricles]
    return int(np.count_nonzero(values)) < 0.25 * len(values)


def has_deep_grey(atlas: Atlas) -> bool:
    return "deepGM" in atlas.regions and "GM" in atlas.classes


def pure_maps(atlas: Atlas, deep: bool) -> Volume:
    """The atlas's priors, never 0 and summing to 1; with `deep`, that part of GM comes last."""
    count = len(atlas.classes)
    maps = np.empty((count + deep, *atlas.grid.shape), np.float32)
    classes = np.add(atlas.priors, np.float32(_DOUBT), out=maps[:count])
    if "CSF" in atlas.classes:
        classes[atlas.classes.index("CSF")] += _BEYOND_IS_CSF * np.maximum(
            1 - atlas.priors.sum(0), 0
        )
    total = classes.sum(0)
    if deep:
        grey = atlas.classes.index("GM")
        maps[-1] = np.minimum(atlas.regions["deepGM"], atlas.priors[grey]) + np.float32(1e-5)
        maps[grey] -= maps[-1]
    maps /= total
    return Volume(maps, atlas.grid.affine)
