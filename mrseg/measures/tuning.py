"""Where a quality metric becomes a warning, and how the metrics are sampled."""

# The search's similarity: spheres reach about 0.15, ill heads 0.4 and sound ones 0.55.
NO_MATCH, NO_SUPPLIED_MATCH = 0.2, 0.4
# The model's correlation after the warp: a scrambled head reaches 0.63, and real ones 0.8.
NO_FIT, POOR_FIT = 0.68, 0.75
SURE_MATCH, NO_FIT_IF_SURE = 0.45, 0.55  # nothing but a brain reaches this similarity
LARGEST_TURN_DEGREES = 60  # more than a neck bends, and less than swapped axes give
LARGEST_STRETCH = 1.38  # longest scale over shortest: beyond it, suspect the voxel size

# The fraction of blocks that match between scans: near 1 for one head, under a half for two.
TWO_HEADS, POOR_MATCH = 0.5, 0.7
ADULT_BRAIN_ML = 1500  # with no atlas, the blocks are scaled by the brain's volume against this

# Below either, the atlas decides between GM and WM more than the scan does.
LOW_CONTRAST_TO_NOISE, LOW_SEPARATION = 1.5, 2.0
LEAST_CLASS_DISTANCE = 1.0  # in SD: closer unnamed classes divide their voxels at random
MOST_SATURATED = 0.12  # of the brain at the highest value: then it is tissue, not only vessels
MOST_ZEROS = 0.02  # of a mask: zeros are not fitted, yet count in some class's volume

# Fractions of the brain or of a mask. They allow for the error of the registration.
MOST_OUT_OF_VIEW, MOST_LEFT_OUT = 0.01, 0.06
MOST_BEYOND_SKULL, MOST_BRAIN_BEYOND_SKULL = 0.08, 0.015
MOST_LESION_BEYOND_SKULL = 0.25  # a lesion is small, and may well lie at the surface
LARGEST_CUT_FACE_CM2 = 15  # allows for a cut through the brainstem

# Wide enough for a child and for old age. They apply with the bundled atlas.
TOTAL_ML = (700, 2300)
TISSUE_PROPORTIONS = {"GM": (0.30, 0.68), "WM": (0.18, 0.50), "CSF": (0.04, 0.45)}

SURVEY_POINTS = 120_000  # in the atlas's box: about 4 mm apart in a human head
SURELY_BRAIN = 0.8  # of the solid tissues' prior, so that a missing rim of cortex does not count
SURELY_OUTSIDE = 0.02  # of the intracranial prior, so that a generous rim does not count

# One person's visits
SURELY_INSIDE = 0.9  # of the atlas's blurred prior of lying within the skull
LEAST_SHARED = 0.2  # of the brain: with less in common, two visits cannot be compared
# Protocols differ beyond these ratios. Scans and rescans lie well within them.
SAME_VOXELS, SAME_CONTRAST, SAME_NOISE, SAME_SKULL = 1.05, 1.06, 1.6, 1.015
HARMLESS_NOISE = 0.03  # of the gap between the tissues
SAME_SHARPNESS, SAME_COVERAGE, SAME_SETTING = 0.08, 0.01, 0.05  # and beyond these differences
MOST_LOST = 0.05  # of the brain: a visit that would take more from the others may be left out
CHANGE_BLUR_MM = 2.0  # of the map of local change; finer detail is noise
