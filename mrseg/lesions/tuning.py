"""The lesion stage's tuned numbers. Lengths are for an adult human's head.

Wetness is an intensity on a scale of WM at 0, GM at 1 and CSF at 2. Brightness is an intensity
over that of the normal WM nearby.
"""

IMAGE_BLUR_MM = 0.5
LEVEL_MM = 12.0  # normal WM's brightness varies from tract to tract, over about this distance
SURE_WM, SURE_GM = 0.9, 0.6  # priors above which each tissue's look is measured
PURE_GM, WETTEST_GM = 0.8, 1.1  # and GM's fraction and wetness there
LEAST_WET_SPREAD, LEAST_BRIGHT_SPREAD = 0.08, 0.02
FEWEST_POINTS = 50

# Priors
LEAST_PRIOR = 0.002  # of the atlas's lesion prior, wherever a lesion is possible at all
LEAST_WM = 0.01  # with a lower prior of WM, nothing is a lesion
WM_BLUR_MM, WM_BLURRED = 2.25, 0.2  # the warp is no surer of the WM's edge
# Marrow is bright in FLAIR. Lesions begin where the cavity, blurred by this, lies between these.
SKULL_MM, CLEAR_OF_SKULL = 5.0, (0.85, 0.95)
GM_BLUR_MM, GM_BLURRED, GM_FLOOR = 3.0, 0.3, 0.002
STEM_AS_GM, PLEXUS_AS_GM = 0.3, 2.0  # the brainstem's nuclei and the plexus may look like GM
SULCUS_MM = 2.0  # within about this of the outer fluid lies cortex, whatever the atlas says
WALL_MM = 0.9  # and within this of a ventricle, WM mixed with its fluid

# The load scales the atlas's prior, which holds for a person with the usual volume of lesion.
USUAL_ML, FIRST_LOAD, LEAST_LOAD = 15.0, 0.075, 0.0225
NEARBY_MM, NEARBY_LESION, NEARBY_GM = 3.0, 1.8, 0.7  # each is likelier beside its like
ROUNDS = 4

# Likelihoods
WM_FLOOR = 0.02  # of normal WM's prior
WM_TAIL, WM_TAIL_LENGTH = 0.3, 1 / 6  # of its wetness: perivascular spaces, and mixing with GM
MIXED, FLUID, STEP_WIDTH = 0.1, 1.6, 0.09  # the wetness at which those begin, and how softly
GM_DENSITY, FLUID_DENSITY = 0.6, 3.0
GLOW = 2.0  # bright fluid raises a voxel by up to this times its share of the voxels around
LEAST_WETNESS = 0.25  # what is drier, and not bright, is normal
LESION_WETNESS = 0.5  # a lesion that only one scan shows is at least this wet
PALE_LESION = 0.5  # the density of a bright lesion that is less wet
BRIGHT_SPREADS = 2.5  # a lesion is this many of WM's SD brighter than WM
BRIGHT_DENSITY = 0.3
WALL_SPREAD = 0.75  # of WM's: it mixes with fluid, which can only darken it
FAINT_LESION = 0.3  # the odds that wet WM is not bright. It counts as WM, and not as lesion

# A posterior counts in full above the second, and not at all below the first.
SURE_FROM = (0.3, 0.7)
WALL_SURE_FROM = (0.5, 0.85)  # the caudate and the thalamus line the ventricles too
REFIT_ML = 5.0  # less lesion than this hardly moves the warp or the bias field

# Between visits. The FLAIR must rise by this many SD of WM's own change, and by this part of WM.
RISE_SD, LEAST_RISE = 3.0, 0.1
LEAST_GROWTH_ML = 0.014  # a ball 3 mm across
CHANGE_WARP_MM = 4.0  # the blur of the deformation that lays one visit on another
