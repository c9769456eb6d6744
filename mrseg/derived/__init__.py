"""What follows from a finished segmentation by rule, with no further fit."""
