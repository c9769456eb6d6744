"""Build the default atlas from 20 whole-head label maps. See README.md beside this file."""

from __future__ import annotations

import argparse
import gzip
import hashlib
import json
from pathlib import Path

import cerebra
import nibabel as nib
import numpy as np
import population
import sources
import symmetry
from lesion_prior import lesion_prior

from mrseg.core.threads import limit_threads, parallel_map
from mrseg.core.transform import Transform
from mrseg.core.volume import Volume, bounding_box
from mrseg.io.nifti import load_volume

HERE = Path(__file__).parent
TEMPLATE = "mni_icbm152_t1_tal_nlin_asym_09c_brain.nii.gz"
CEREBRA = "cerebra/mni_icbm152_CerebrA_tal_nlin_sym_09c.mnc"
_LESION_STEP, _SHIFT_STEP = 1 / 2048, 1 / 64
_CONTRASTS = ("T1w", "T2w")
_SHIFTS = [f"FromSpace{axis}.nii.gz" for axis in "XYZ"]

# Each intensity class: its structures, and what they share. A tissue's main class comes first.
# The pallidum looks like WM, and a warp that expected it darker would crush it.
CLASSES = {
    "GM": (
        ("Cortex", "Hippocampus", "Amygdala", "Accumbens", "Caudate", "CerebellarCortex"),
        {"tissue": "GM", "mixes": ["WM", "CSF"]},
    ),
    "WM": (
        ("WM", "CerebellarWM", "Brainstem", "VentralDC", "OpticChiasm", "Pallidum"),
        {"tissue": "WM", "mixes": ["GM", "deepGM", "CSF"]},
    ),
    "CSF": (
        ("LateralVentricle", "InferiorVentricle", "ThirdVentricle", "FourthVentricle", "OuterCSF"),
        {"tissue": "CSF", "mixes": ["GM", "deepGM", "WM"]},
    ),
    "deepGM": (("Thalamus", "Putamen"), {"tissue": "GM", "mixes": ["WM", "CSF"]}),
    "meninges": (("Dura", "ChoroidPlexus"), {"tissue": "CSF", "variable": True}),
    "veins": (("Veins",), {"tissue": "CSF", "variable": True}),
    "bone": (("Bone",), {"tissue": None, "dark": True}),
    "marrow": (("Marrow",), {"tissue": None}),
    "soft": (("SoftTissue", "Eyes"), {"tissue": None}),
    "air": (("Air",), {"tissue": None, "dark": True}),
}


def checked_files(folder: Path) -> list[Path]:
    files = []
    for line in (HERE / "SHA256SUMS").read_text().splitlines():
        digest, name = line.split()
        if hashlib.sha256((folder / name).read_bytes()).hexdigest() != digest:
            raise SystemExit(f"{folder / name}: its SHA-256 is not the one in SHA256SUMS")
        files.append(folder / name)
    return files


def save(prior: np.ndarray, path: Path, whole: bool) -> None:
    """In steps of 1/128, which is finer than forty heads can tell, and compresses well."""
    volume = Volume(np.rint(128 * prior.clip(0, 1)).astype(np.uint8), population.GRID.affine)
    save_integers(volume if whole else volume.crop(bounding_box(volume.data > 0)), path, 1 / 128)


def save_integers(volume: Volume, path: Path, step: float = 1) -> None:
    image = nib.Nifti1Image(volume.data, volume.affine)
    image.header.set_slope_inter(step, 0)
    image.header.set_xyzt_units("mm")
    image.set_sform(volume.affine, "mni")
    image.set_qform(volume.affine, "mni")
    path.write_bytes(gzip.compress(image.to_bytes(), mtime=0))


def write(priors: dict[str, np.ndarray], folder: Path) -> None:
    names, rows = {code: name for name, code in sources.CODES.items()}, {}
    for intensity, (structures, shared) in CLASSES.items():
        for code in sources.codes_of(*structures):
            name = names[code]
            save(priors[name], folder / f"{name}.nii.gz", whole=name == "Air")
            code = code if code < sources.FIRST_OWN else sources.CODES["OuterCSF"]
            known = {"code": code} if shared["tissue"] else {}
            rows[name] = {"prior": f"{name}.nii.gz", **known, "intensity": intensity, **shared}
    manifest = {
        "space": "MNI152NLin2009cAsym",
        "templates": {name: f"{name}.nii.gz" for name in _CONTRASTS},
        "from_space": _SHIFTS,
        "grid": "Air.nii.gz",
        "codes": "FreeSurfer",
        "lesions": "Lesions.nii.gz",
        "parcellations": {"DKT": {"labels": "DKT.nii.gz", "names": "DKT.tsv"}},
    }
    head = "".join(
        f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in manifest.items()
    )
    table = ",\n".join(f"    {json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items())
    (folder / "atlas.json").write_text(f'{{\n{head}  "classes": {{\n{table}\n  }}\n}}\n')


def build(source_folder: Path, folder: Path) -> None:
    files = checked_files(source_folder)
    template = load_volume(source_folder / TEMPLATE)
    from_space = symmetry.halfway(template)
    maps = [file for file in files if file.parent.name == "synthseg"]
    heads = parallel_map(lambda file: sources.recoded(load_volume(file)), maps)
    pallor = symmetry.symmetric_template(population.pallor_of(template), from_space)
    placed = population.register(heads, pallor)
    priors = symmetry.symmetric_priors(population.average(placed))
    folder.mkdir(parents=True, exist_ok=True)
    write_world(from_space, folder)
    write_lesions(files, priors, from_space, folder)
    codes, names = cerebra.read_table(source_folder / "cerebra/label_details.csv")
    labels = cerebra.recoded(load_volume(source_folder / CEREBRA), codes)
    save_integers(cerebra.parcels(labels, priors), folder / "DKT.nii.gz")
    rows = "".join(f"{code}\t{name}\n" for code, name in names.items())
    (folder / "DKT.tsv").write_text("index\tname\n" + rows)
    stiff = symmetry.symmetric_priors(population.average(population.stiffened(placed)))
    write(cerebra.with_nuclei(priors, stiff, labels), folder)


def write_world(from_space: Transform, folder: Path) -> None:
    """The way to the symmetric world, and the templates in it."""
    for name, shifts in zip(_SHIFTS, from_space.displacement.data, strict=True):
        steps = np.rint(shifts / _SHIFT_STEP).astype(np.int16)
        save_integers(Volume(steps, from_space.displacement.affine), folder / name, _SHIFT_STEP)
    for name in _CONTRASTS:
        template = load_volume(HERE / f"mrseg_atlases/icbm152/{name}.nii.gz")
        image = symmetry.symmetric_template(template, from_space).data
        step = float(template.data.max()) / 255
        steps = np.rint(image / step).astype(np.uint8)
        save_integers(Volume(steps, template.affine), folder / f"{name}.nii.gz", step)


def write_lesions(
    files: list[Path], priors: dict[str, np.ndarray], from_space: Transform, folder: Path
) -> None:
    masks = [load_volume(file) for file in files if file.parent.name == "ms-lesions"]
    (age,) = (load_volume(file) for file in files if file.parent.name == "t1prep")
    lesions = lesion_prior(masks, age, priors, from_space.inverse())
    steps = Volume(np.rint(lesions / _LESION_STEP).astype(np.uint16), population.GRID.affine)
    save_integers(steps.crop(bounding_box(steps.data > 0)), folder / "Lesions.nii.gz", _LESION_STEP)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="a folder with the files of SHA256SUMS")
    parser.add_argument("--out", type=Path, default=HERE / "mrseg_atlases/population")
    arguments = parser.parse_args()
    with limit_threads(None):
        build(arguments.sources, arguments.out)
