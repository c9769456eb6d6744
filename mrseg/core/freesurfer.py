"""FreeSurfer's codes, for an atlas that says it uses them. Pairs are left, then right.

Names and colours are those of FreeSurferColorLUT.txt.
"""

CEREBRAL_WM, CORTEX = (2, 41), (3, 42)
LATERAL_VENTRICLE, INFERIOR_VENTRICLE = (4, 43), (5, 44)
CEREBELLAR_WM, CEREBELLAR_CORTEX = (7, 46), (8, 47)
THALAMUS, CAUDATE, PUTAMEN, PALLIDUM = (10, 49), (11, 50), (12, 51), (13, 52)
HIPPOCAMPUS, AMYGDALA = (17, 53), (18, 54)
ACCUMBENS, VENTRAL_DC, CHOROID_PLEXUS = (26, 58), (28, 60), (31, 63)
THIRD_VENTRICLE, FOURTH_VENTRICLE = 14, 15
BRAINSTEM, OUTER_CSF, WM_LESION, OPTIC_CHIASM = 16, 24, 77, 85
CORPUS_CALLOSUM = (251, 252, 253, 254, 255)

DEEP_GM = (*THALAMUS, *CAUDATE, *PUTAMEN, *PALLIDUM, *ACCUMBENS)
# Anatomists draw these whole, though a scan shows parts of them as GM and parts as WM.
NUCLEI = (*DEEP_GM, *VENTRAL_DC, BRAINSTEM)
VENTRICLES = (*LATERAL_VENTRICLE, *INFERIOR_VENTRICLE, THIRD_VENTRICLE, FOURTH_VENTRICLE)

# Added to a pair's left code, for both sides as one: any of FreeSurfer's codes would claim a side.
BOTH_SIDES = 20000

# By pair: the name without its side, and the colour, then the right one's if it has its own.
_PAIRED = {
    CEREBRAL_WM: ("Cerebral-White-Matter", "#f5f5f5", "#00e100"),
    CORTEX: ("Cerebral-Cortex", "#cd3e4e"),
    LATERAL_VENTRICLE: ("Lateral-Ventricle", "#781286"),
    INFERIOR_VENTRICLE: ("Inf-Lat-Vent", "#c43afa"),
    CEREBELLAR_WM: ("Cerebellum-White-Matter", "#dcf8a4"),
    CEREBELLAR_CORTEX: ("Cerebellum-Cortex", "#e69422"),
    THALAMUS: ("Thalamus", "#00760e"),
    CAUDATE: ("Caudate", "#7abadc"),
    PUTAMEN: ("Putamen", "#ec0db0"),
    PALLIDUM: ("Pallidum", "#0c30ff", "#0d30ff"),
    HIPPOCAMPUS: ("Hippocampus", "#dcd814"),
    AMYGDALA: ("Amygdala", "#67ffff"),
    ACCUMBENS: ("Accumbens-area", "#ffa500"),
    VENTRAL_DC: ("VentralDC", "#a52a2a"),
    (30, 62): ("vessel", "#a020f0"),
    CHOROID_PLEXUS: ("choroid-plexus", "#00c8c8", "#00c8dd"),
}
_MIDLINE = {
    THIRD_VENTRICLE: ("3rd-Ventricle", "#ccb68e"),
    FOURTH_VENTRICLE: ("4th-Ventricle", "#2acca4"),
    BRAINSTEM: ("Brain-Stem", "#779fb0"),
    OUTER_CSF: ("CSF", "#3c3c3c"),
    WM_LESION: ("WM-hypointensities", "#c846ff"),
    OPTIC_CHIASM: ("Optic-Chiasm", "#eaa91e"),
    251: ("CC_Posterior", "#000040"),
    252: ("CC_Mid_Posterior", "#000070"),
    253: ("CC_Central", "#0000a0"),
    254: ("CC_Mid_Anterior", "#0000d0"),
    255: ("CC_Anterior", "#0000ff"),
}
# Desikan and Killiany's parcels, of which DKT keeps 31, by lobe: (number, name, colour).
_PARCELS = {
    "Frontal": (
        (3, "caudalmiddlefrontal", "#641900"),
        (12, "lateralorbitofrontal", "#234b32"),
        (14, "medialorbitofrontal", "#c8234b"),
        (17, "paracentral", "#3cdc3c"),
        (18, "parsopercularis", "#dcb48c"),
        (19, "parsorbitalis", "#146432"),
        (20, "parstriangularis", "#dc3c14"),
        (24, "precentral", "#3c14dc"),
        (27, "rostralmiddlefrontal", "#4b327d"),
        (28, "superiorfrontal", "#14dca0"),
        (32, "frontalpole", "#640064"),
    ),
    "Parietal": (
        (8, "inferiorparietal", "#dc3cdc"),
        (22, "postcentral", "#dc1414"),
        (25, "precuneus", "#a08cb4"),
        (29, "superiorparietal", "#14b48c"),
        (31, "supramarginal", "#50a014"),
    ),
    "Temporal": (
        (1, "bankssts", "#196428"),
        (6, "entorhinal", "#dc140a"),
        (7, "fusiform", "#b4dc8c"),
        (9, "inferiortemporal", "#b42878"),
        (15, "middletemporal", "#a06432"),
        (16, "parahippocampal", "#14dc3c"),
        (30, "superiortemporal", "#8cdcdc"),
        (33, "temporalpole", "#464646"),
        (34, "transversetemporal", "#9696c8"),
    ),
    "Occipital": (
        (5, "cuneus", "#dc1464"),
        (11, "lateraloccipital", "#141e8c"),
        (13, "lingual", "#e18c8c"),
        (21, "pericalcarine", "#78643c"),
    ),
    "Cingulate": (
        (2, "caudalanteriorcingulate", "#7d64a0"),
        (10, "isthmuscingulate", "#8c148c"),
        (23, "posteriorcingulate", "#dcb4dc"),
        (26, "rostralanteriorcingulate", "#50148c"),
    ),
    "Insular": ((35, "insula", "#ffc020"),),
}
# Each side's codes for parcels of cortex: Desikan and Killiany's, and Destrieux's.
_PARCEL_CODES = {
    CORTEX[0]: (range(1000, 2000), range(11100, 11200)),
    CORTEX[1]: (range(2000, 3000), range(12100, 12200)),
    BOTH_SIDES + CORTEX[0]: (range(BOTH_SIDES + 1000, BOTH_SIDES + 2000),),
}

LOBES = {
    lobe: tuple((1000 + number, 2000 + number) for number, _, _ in parcels)
    for lobe, parcels in _PARCELS.items()
}
NAMES = {code: name for code, (name, _) in _MIDLINE.items()}
COLOURS = {code: colour for code, (_, colour) in _MIDLINE.items()}
MIDLINE = frozenset(_MIDLINE)
PAIRS: dict[tuple[int, int], str] = {}  # the name of both sides together
for (_left, _right), (_name, *_colours) in _PAIRED.items():
    PAIRS[_left, _right] = _name
    NAMES |= {_left: f"Left-{_name}", _right: f"Right-{_name}"}
    COLOURS |= {_left: _colours[0], _right: _colours[-1]}
for _number, _name, _colour in sorted(row for rows in _PARCELS.values() for row in rows):
    _left, _right = 1000 + _number, 2000 + _number
    PAIRS[_left, _right] = f"ctx-{_name}"
    NAMES |= {_left: f"ctx-lh-{_name}", _right: f"ctx-rh-{_name}"}
    COLOURS |= {_left: _colour, _right: _colour}
for (_left, _), _name in PAIRS.items():
    NAMES[BOTH_SIDES + _left], COLOURS[BOTH_SIDES + _left] = _name, COLOURS[_left]
WITHOUT_SIDE = {code: BOTH_SIDES + pair[0] for pair in PAIRS for code in pair}


def cortex_of(code: int) -> int | None:
    """The code of the cortex that a parcel is part of; None if `code` is not a parcel's."""
    for cortex, ranges in _PARCEL_CODES.items():
        if any(code in each for each in ranges):
            return cortex
    return None
