"""Photographs and other 2D pictures, in and out."""

from __future__ import annotations

import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mrseg.errors import InputError
from mrseg.io.nifti.formats import reading
from mrseg.io.staging import write_file

# Named, because Pillow hands some other formats to outside programs.
_READ = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
# No JPEG: it would blur a mask's values and a region's one colour.
WRITTEN = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF"}


@dataclass(frozen=True, eq=False)
class Picture:
    """The right way up, as a viewer shows it."""

    rgb: np.ndarray  # (row, column, 3) uint8
    alpha: np.ndarray | None = None  # (row, column) uint8
    profile: bytes | None = None  # the ICC profile of an RGB file
    codes: np.ndarray | None = None  # (row, column): a grey or palette file's stored numbers

    @property
    def visible(self) -> np.ndarray:
        return np.ones(self.rgb.shape[:2], bool) if self.alpha is None else self.alpha > 0


def load_picture(path: Path) -> Picture:
    """The first frame of a file. Grey of more than 8 bits is stretched to 8."""
    with reading(str(path)), warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            with Image.open(path, formats=_READ) as stored:
                image = ImageOps.exif_transpose(stored)
        except UnidentifiedImageError:
            raise InputError(f"{path}: is not a picture; give one of {', '.join(_READ)}") from None
        except (Image.DecompressionBombWarning, Image.DecompressionBombError):
            raise InputError(
                f"{path}: has over {Image.MAX_IMAGE_PIXELS:,} pixels; shrink it"
            ) from None
        codes = np.asarray(image) if len(image.getbands()) == 1 else None
        if codes is not None and codes.itemsize > 1:
            return Picture(np.repeat(_stretched(codes)[..., None], 3, axis=2), codes=codes)
        rgba = np.asarray(image.convert("RGBA"))
    return Picture(
        rgb=rgba[..., :3],
        alpha=rgba[..., 3] if image.has_transparency_data else None,
        profile=image.info.get("icc_profile") if image.mode in ("RGB", "RGBA", "P") else None,
        codes=codes,
    )


def load_seeds(path: Path) -> np.ndarray:
    """(row, column): 1 for foreground, 2 for background. Stored so, or painted red and blue."""
    picture = load_picture(path)
    strong, weak = picture.rgb >= 240, picture.rgb <= 15
    red = strong[..., 0] & weak[..., 1] & weak[..., 2] & picture.visible
    blue = weak[..., 0] & weak[..., 1] & strong[..., 2] & picture.visible
    if red.any() or blue.any():
        return red + 2 * blue
    if picture.codes is None or not np.isin(picture.codes, (0, 1, 2)).all():
        raise InputError(
            f"{path}: has no seeds; paint the object pure red and the background pure blue, "
            "or store 1 and 2 for them and 0 elsewhere"
        )
    return picture.codes.astype(np.uint8)


def save_picture(pixels: np.ndarray, path: Path, like: Picture | None = None) -> None:
    """Write grey or RGB pixels, with the transparency and colour profile of `like`.

    Nothing else is carried over: a photograph's EXIF block can say who took it, and where.
    """
    image = Image.fromarray(pixels)
    if like is not None and like.alpha is not None:
        image.putalpha(Image.fromarray(like.alpha))
    encoded = io.BytesIO()
    image.save(encoded, WRITTEN[path.suffix.lower()], icc_profile=like and like.profile)
    write_file(path, encoded.getvalue())


def _stretched(grey: np.ndarray) -> np.ndarray:
    """Instruments seldom fill 16 bits, and floats have no fixed white."""
    grey = np.nan_to_num(grey.astype(float), posinf=0, neginf=0)
    grey -= min(grey.min(), 0)
    return np.rint(grey * (255 / (grey.max() or 1))).astype(np.uint8)
