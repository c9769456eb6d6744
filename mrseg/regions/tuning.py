"""The region stage's tuned numbers. Lengths are for an adult human's head."""

from mrseg.core import freesurfer

FAR_MM, FAR_WEIGHT = 6.0, 0.01  # where the warp has missed, a structure is the nearest of its kind

# Nuclei. Spreads are parts of the gap between GM's and WM's intensities.
PRIOR_BLUR_MM = 0.9
LEAST_PRIOR = 0.005
CORE = 0.8  # of a structure's highest prior: its intensity is read above this
SPREAD, BROAD_SPREAD, FLUID_SPREAD = 0.3, 0.55, 0.25  # the last, of the gap from GM to CSF
BROAD = (*freesurfer.THALAMUS, *freesurfer.VENTRAL_DC, freesurfer.BRAINSTEM)  # as WM is
FLOOR = 0.05  # of the likelihood's peak: a vessel or a mixed voxel goes by the prior
LAYERED_FLOOR = 0.15  # the hippocampus and the amygdala have sheets of WM in them
# Raters include the pale rim of the first two, which the atlas's labels leave out; and they draw
# the others tighter than halfway to their neighbours' intensity.
_ODDS = {
    freesurfer.THALAMUS: 2.0,
    freesurfer.PALLIDUM: 1.4,
    (*freesurfer.CAUDATE, *freesurfer.CHOROID_PLEXUS, freesurfer.BRAINSTEM): 0.65,
    (*freesurfer.PUTAMEN, *freesurfer.ACCUMBENS): 0.5,
}
ODDS = {code: odds for codes, odds in _ODDS.items() for code in codes}

# A structure is cut if this much of it lies this far beyond the mask, or outside the image.
CUT_PART, CUT_MM = 0.03, 3.0
CAP_DEPTH = 0.1  # a cap that is cut off is on average this deep, in parts of its width
