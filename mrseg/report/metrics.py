"""The table of quality metrics, with what each means and where it should lie."""

from __future__ import annotations

from collections.abc import Mapping

from mrseg.measures import tuning
from mrseg.report import page

MEANINGS = {
    "atlas_fit": "Correlation of the brain with the model of the head, after the warp. "
    "Sound heads give 0.8 to 0.96",
    "unexplained_ml": "Volume of masses, cavities and voids that the model cannot explain",
    "brain_beyond_skull": "Share of the GM and WM that lies outside the skull",
    "beyond_skull": "Share of the given mask that lies outside the skull",
    "lesion_beyond_skull": "Share of the lesion mask that lies outside the skull",
    "contrast_to_noise": "Distance of GM from WM, in standard deviations of the noise. "
    "When it is low, the atlas decides more than the scan does",
    "separation": "Distance of GM from WM, in their own standard deviations. "
    "Noise and uncorrected bias lower it",
    "turn_degrees": "The head's rotation from where its header puts it. "
    "A large one suggests wrong axes, and so perhaps wrong sides",
    "stretch": "The atlas's largest scaling over its smallest. "
    "A large one suggests a wrong voxel size",
    "out_of_view": "Share of the brain beyond the field of view",
    "left_out": "Share of the brain that is blank, or outside the mask",
    "saturated": "Share of the brain that is clipped at the highest value",
    "cut_face_cm2": "Area of the brain that borders on blank voxels, as where a scan was cut",
    "zeros_in_mask": "Share of the mask that is exactly zero, and so is not fitted",
    "white_reach": "Spread of WM over that of GM. A high one suggests that they are swapped",
    "missing_from_others": "Share of the brain that a further scan does not cover",
    "blocks_in_place": "Share of the brain where a further scan matches the first",
}
# Beyond these a scan gets a warning.
_NORMAL = {
    "atlas_fit": f"{tuning.POOR_FIT} to 1",
    "unexplained_ml": "0",
    "brain_beyond_skull": f"0 to {tuning.MOST_BRAIN_BEYOND_SKULL}",
    "beyond_skull": f"0 to {tuning.MOST_BEYOND_SKULL}",
    "lesion_beyond_skull": f"0 to {tuning.MOST_LESION_BEYOND_SKULL}",
    "contrast_to_noise": f"{tuning.LOW_CONTRAST_TO_NOISE:g} or more",
    "separation": f"{tuning.LOW_SEPARATION:g} or more",
    "turn_degrees": f"0 to {tuning.LARGEST_TURN_DEGREES}",
    "stretch": f"1 to {tuning.LARGEST_STRETCH}",
    "out_of_view": f"0 to {tuning.MOST_OUT_OF_VIEW}",
    "left_out": f"0 to {tuning.MOST_LEFT_OUT}",
    "saturated": f"0 to {tuning.MOST_SATURATED}",
    "cut_face_cm2": f"0 to {tuning.LARGEST_CUT_FACE_CM2}",
    "zeros_in_mask": f"0 to {tuning.MOST_ZEROS}",
    "white_reach": "under 1",
    "missing_from_others": f"0 to {tuning.MOST_LEFT_OUT}",
    "blocks_in_place": f"{tuning.POOR_MATCH} to 1",
}


def table(heading: str, values: Mapping[str, object]) -> page.Table:
    rows = [
        (name, value, _NORMAL.get(name, ""), MEANINGS.get(name, ""))
        for name, value in values.items()
    ]
    return page.Table(["Quality metric", heading, "Normal range", "Meaning"], rows)
