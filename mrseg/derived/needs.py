"""What an atlas must hold for each of the optional outputs."""

from __future__ import annotations

from mrseg.core.atlas import TISSUES, Atlas
from mrseg.errors import OptionError
from mrseg.options import Options, flag


def check_atlas(atlas: Atlas | None, options: Options) -> None:
    """Raise `OptionError` if the atlas lacks what an option needs."""
    for name in ("nuisance_masks", "five_tissue"):
        if getattr(options, name):
            require_structures(atlas, flag(name))
    needs = {"parcellation": "GM", "fill_lesions": "WM", "lesion_mask_as_wm": "WM"}
    for name, tissue in needs.items():
        if getattr(options, name):
            require_tissue(atlas, tissue, flag(name))


def require_structures(atlas: Atlas | None, what: str) -> None:
    """Raise `OptionError` if `what` cannot be made with this atlas."""
    coded = atlas and atlas.freesurfer and any(each.code for each in atlas.structures)
    if not (atlas and coded and set(TISSUES) <= set(atlas.tissue_names)):
        raise OptionError(
            f"{what} needs an atlas with GM, WM, CSF and FreeSurfer's codes; use the bundled one"
        )


def require_tissue(atlas: Atlas | None, tissue: str, what: str) -> None:
    if not (atlas and tissue in atlas.tissue_names):
        raise OptionError(
            f"{what} needs an atlas with a tissue named {tissue}; use the bundled one"
        )
