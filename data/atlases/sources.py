"""The label maps that the atlas is built from, recoded as the atlas's own structures."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from mrseg.core.volume import Volume, bounding_box

# FreeSurfer's codes, left then right.
PAIRED = {
    "Cortex": (3, 42),
    "WM": (2, 41),
    "LateralVentricle": (4, 43),
    "InferiorVentricle": (5, 44),
    "CerebellarWM": (7, 46),
    "CerebellarCortex": (8, 47),
    "Thalamus": (10, 49),
    "Caudate": (11, 50),
    "Putamen": (12, 51),
    "Pallidum": (13, 52),
    "Hippocampus": (17, 53),
    "Amygdala": (18, 54),
    "Accumbens": (26, 58),
    "VentralDC": (28, 60),
    "ChoroidPlexus": (31, 63),
}
# Codes over 100 are the atlas's own.
UNPAIRED = {
    "ThirdVentricle": 14,
    "FourthVentricle": 15,
    "Brainstem": 16,
    "OuterCSF": 24,
    "OpticChiasm": 85,
    "Dura": 101,
    "Veins": 102,
    "Bone": 110,
    "Marrow": 111,
    "SoftTissue": 112,
    "Eyes": 113,
    "Air": 0,
}
CODES = {
    side + name: code
    for name, pair in PAIRED.items()
    for side, code in zip(("Left", "Right"), pair, strict=True)
} | UNPAIRED
FIRST_OWN, FIRST_EXTRACRANIAL = UNPAIRED["Dura"], UNPAIRED["Bone"]

_VESSELS = (502, 514)
# The sources' codes that are not FreeSurfer's for one of the structures above.
_RECODED = {
    "LeftWM": (25, 30),  # lesions and perivascular spaces
    "RightWM": (57, 62),
    "LeftChoroidPlexus": (136, 137),
    "RightChoroidPlexus": (163, 164),
    "ThirdVentricle": (72,),  # the cavum septi
    "Eyes": (506,),
    "SoftTissue": (*_VESSELS, 507, 508, 509, 511, 512, 530),
    "Bone": (515,),
    "Marrow": (516,),
}
_FLUID = (4, 43, 5, 44, 14, 15, 24)
_COMPARTMENTS = ((3,), (42,), (8, 47))  # the falx and the tentorium lie between them
_FREE_EDGE_MM = 9  # their distance from the corpus callosum and the brainstem
_SINUS_MM = 5  # a vein this near the CSF is a dural sinus
_CORD_MM = 4  # how far under the brain the skull's cavity ends
_FACES = ndimage.generate_binary_structure(3, 1)


def codes_of(*names: str) -> list[int]:
    return [code for name in names for code in PAIRED.get(name) or (UNPAIRED[name],)]


def recoded(source: Volume) -> Volume:
    """A 1 mm RAS label map in the codes of `CODES`, with dura and sinuses added."""
    given = np.rint(source.data).astype(np.int16)
    table = np.arange(given.max() + 1)
    for name, codes in _RECODED.items():
        table[[code for code in codes if code < len(table)]] = CODES[name]
    if unknown := set(table[np.unique(given)].tolist()) - set(CODES.values()):
        raise SystemExit(f"a label map has the unknown code {min(unknown)}")
    labels = table.astype(np.uint8)[given]
    box = bounding_box((labels > 0) & (labels < FIRST_EXTRACRANIAL), 2 * _SINUS_MM)
    _add_meninges(labels[box], np.isin(given[box], _VESSELS))
    return Volume(labels, source.affine)


def _distance(region: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(~region)


def _add_meninges(labels: np.ndarray, vessels: np.ndarray) -> None:
    fluid = labels == CODES["OuterCSF"]
    inside = (labels > 0) & (labels < FIRST_EXTRACRANIAL)
    brain = inside & ~np.isin(labels, _FLUID)
    from_brain = _distance(brain)
    # The sources' CSF runs on down the spinal canal.
    below = np.arange(labels.shape[2]) < bounding_box(np.isin(labels, (8, 47)))[2].start - _CORD_MM
    canal = fluid & below & (from_brain > _CORD_MM / 2)
    labels[canal], inside[canal] = CODES["SoftTissue"], False
    sinuses = vessels & (_distance(inside) <= _SINUS_MM) & (from_brain < 4 * _SINUS_MM) & ~below
    inside = ndimage.binary_fill_holes(ndimage.binary_closing(inside | sinuses) | inside)
    inside = ndimage.binary_opening(inside, iterations=2) | brain
    labels[inside & ((labels == 0) | (labels >= FIRST_EXTRACRANIAL))] = CODES["OuterCSF"]
    labels[~inside & (labels > 0) & (labels < FIRST_EXTRACRANIAL)] = CODES["Bone"]
    labels[inside & vessels] = CODES["Veins"]

    fluid = labels == CODES["OuterCSF"]
    nearest = np.argmin([_distance(np.isin(labels, codes)) for codes in _COMPARTMENTS], axis=0)
    between = ndimage.grey_dilation(nearest, footprint=_FACES) != nearest
    between |= ndimage.grey_erosion(nearest, footprint=_FACES) != nearest
    left, right = (labels == code for code in PAIRED["WM"])
    callosum = ndimage.binary_dilation(left) & right
    axis = callosum | np.isin(labels, codes_of("Brainstem", "VentralDC", "Thalamus"))
    folds = between & (_distance(axis) > _FREE_EDGE_MM)
    labels[fluid & (folds | ~ndimage.binary_erosion(inside))] = CODES["Dura"]
