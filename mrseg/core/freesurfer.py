"""FreeSurfer's codes, for an atlas that says it uses them. Pairs are left, then right."""

CEREBRAL_WM, CORTEX = (2, 41), (3, 42)
LATERAL_VENTRICLE, INFERIOR_VENTRICLE = (4, 43), (5, 44)
THALAMUS, CAUDATE, PUTAMEN, PALLIDUM = (10, 49), (11, 50), (12, 51), (13, 52)
ACCUMBENS, VENTRAL_DC, CHOROID_PLEXUS = (26, 58), (28, 60), (31, 63)
BRAINSTEM, OUTER_CSF, WM_LESION = 16, 24, 77

# Anatomists draw these whole, though a scan shows parts of them as GM and parts as WM.
NUCLEI = (*THALAMUS, *CAUDATE, *PUTAMEN, *PALLIDUM, *ACCUMBENS, *VENTRAL_DC, BRAINSTEM)
