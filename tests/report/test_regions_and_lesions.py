"""The sections of a scan's report on regions and lesions, and their methods."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from mrseg.core import freesurfer as fs
from mrseg.core.atlas import Parcellation
from mrseg.core.results import Parcels, RegionMap
from mrseg.core.transform import Transform
from mrseg.derived.lesions import PERIVENTRICULAR_MM, measure_lesions
from mrseg.derived.regions import region_table
from mrseg.io import sidecar
from mrseg.lesions.tuning import REFIT_ML
from mrseg.options import Options
from mrseg.report import lesions, methods, regions
from mrseg.report.outlines import Layer, trace_labels
from mrseg.report.scan import render
from mrseg.report.slices import Frame

MARKUP = '</title><img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def result(head_result):
    return head_result.segmentation


def titles(panel):
    return {line.layer.title for tile in panel.tiles for line in tile.outlines if line.path}


def outlined(gallery, name):
    """The axes of the slices that show a layer."""
    tiles = (tile for panel in gallery.panels for tile in panel.tiles)
    return {
        tile.view.axis
        for tile in tiles
        if any(line.path and line.layer.name == name for line in tile.outlines)
    }


def table(page, section):
    rows = [row.split("\t") for row in page.locator(f"{section} tr").all_inner_texts()]
    return {name: cells for name, *cells in rows}


def spot(result):
    """Eight voxels, low in the brain, where no slice lies by default."""
    voxels = np.argwhere(result.mask)
    x, y, z = np.quantile(voxels, [0.5, 0.45, 0.1], axis=0).diagonal().astype(int)
    found = np.zeros_like(result.mask)
    found[x : x + 2, y : y + 2, z : z + 2] = True
    return found


def with_wmh(result, wmh, **changes):
    changed = replace(result, wmh=wmh.astype(np.float32), **changes)
    return replace(changed, lesion_loads=measure_lesions(changed))


def test_the_slices_show_each_main_structure_on_both_sides(result):
    structures, parcels = regions.gallery(Frame(result)).panels
    pairs = fs.HIPPOCAMPUS, fs.THALAMUS, fs.CAUDATE, fs.PUTAMEN, fs.PALLIDUM, fs.LATERAL_VENTRICLE
    assert {fs.NAMES[code] for pair in pairs for code in pair} <= titles(structures)
    assert len(titles(parcels)) > 30 and all(name.startswith("ctx-") for name in titles(parcels))


def test_an_outline_covers_its_own_voxels_and_a_cut_side_has_no_volume(result, visit):
    cut = replace(result, regions=replace(result.regions, cut=frozenset({fs.HIPPOCAMPUS[0]})))
    page, ml = visit(render(cut)), region_table(result).volumes_ml
    rows = table(page, "#regions")
    assert rows["Hippocampus"] == ["n/a", f"{ml['Right-Hippocampus']:.2f}", "n/a"]
    assert rows["Thalamus"] == [f"{ml[f'{side}Thalamus']:.2f}" for side in ("Left-", "Right-", "")]
    assert rows["Ventricles"] == ["", "", f"{ml['Ventricles']:.2f}"]
    labels = regions.gallery(Frame(cut)).panels[0].tiles[0].view.take(result.regions.labels)
    centres = (np.argwhere(np.ones_like(labels)) + 0.5) * 1000 / labels.shape
    inside = "(path, at) => at.map(([y, x]) => path.isPointInFill(new DOMPoint(x, y)))"
    path = page.locator("#regions path", has_text="Left-Putamen").first
    assert path.evaluate(inside, centres.tolist()) == (labels == fs.PUTAMEN[0]).ravel().tolist()


def test_a_file_with_no_orientation_gets_sums_only(result):
    (scan,) = result.scans
    unknown = replace(result, scans=(replace(scan, source=replace(scan.source, oriented=False)),))
    gallery = regions.gallery(Frame(unknown))
    assert gallery.tables[0].headings == ["Region", "Whole (ml)"]
    assert {"Hippocampus", "ctx-insula"} <= titles(gallery.panels[0]) | titles(gallery.panels[1])
    assert not re.search("Left|Right|-[lr]h-", render(unknown).partition("<script>")[0])


def test_a_users_regions_and_parcels_are_shown_and_their_names_stay_text(result, visit):
    structures = [
        replace(each, name=MARKUP) if each.code == fs.CEREBRAL_WM[0] else each
        for each in result.atlas.structures
    ]
    labels = result.regions.labels
    voxels = {code: n for code, n in result.regions.voxels.items() if code != fs.WM_LESION}
    atlas = replace(result.atlas, structures=tuple(structures), freesurfer=False, bundled=False)
    given = Parcellation(atlas.cortex_parcellation.labels, {1: f"my {MARKUP}"}, codes={1: 1 << 20})
    parcels = Parcels(given, RegionMap((labels > 1000).astype(np.uint16), {1: 9.0}, frozenset()))
    found = replace(result.regions, voxels=voxels)
    page = visit(render(replace(result, atlas=atlas, regions=found, parcels={"mine": parcels})))
    headings = page.locator("#regions h3").all_inner_texts()
    assert headings == ["Structures", "Cortical parcels", "Parcellation mine"]
    assert {MARKUP, f"my {MARKUP}"} < set(page.locator("#regions title").all_text_contents())
    assert MARKUP in table(page, "#regions") and page.locator("img[src=x]").count() == 0
    text = page.inner_text("#methods")
    assert "parcels of mine" in text and not re.search("Manera|Klein|Lesjak|T1Prep|deep", text)


def test_the_outlines_of_speckled_labels_are_bounded_in_size():
    labels = np.random.default_rng(0).integers(0, 9, (300, 300))
    lines = trace_labels(labels, dict.fromkeys(range(9), Layer("", "")))
    assert len(lines) == 9 and sum(len(line.path) for line in lines) < 80e3


def test_one_small_lesion_is_shown_in_every_plane_with_its_volume(result, visit):
    injured = with_wmh(result, spot(result))
    assert outlined(lesions.gallery(Frame(injured)), "WM lesions") == {0, 1, 2}
    page = visit(render(injured))
    assert table(page, "#lesions")["WMH"] == ["0.22", "1"]
    assert re.search("found from T1w,.* T1 alone sees less", page.inner_text("#lesions"))


def test_with_no_lesion_there_are_still_slices_to_look_at(result):
    gallery = lesions.gallery(Frame(with_wmh(result, np.zeros_like(result.mask))))
    assert [len(panel.tiles) for panel in gallery.panels] == [5, 4]
    assert "No lesion was found" in gallery.note and not outlined(gallery, "WM lesions")


@pytest.mark.parametrize(
    ("contrasts", "used", "under"),
    [(("T1w", "FLAIR"), (0, 1), 1), (("T1w", "T2w"), (0, 1), 1), (("T1w", "T2w"), (0,), 0)],
)
def test_lesions_lie_over_the_scan_that_shows_them_best(result, contrasts, used, under):
    def drawn(*scans):
        aligned = replace(result.registration, alignments=(Transform(),) * 2)
        pair = replace(result, scans=scans, fields=result.fields * 2, registration=aligned)
        return lesions.gallery(Frame(replace(pair, contrasts=contrasts, wmh_scans=used)))

    (scan,) = result.scans
    negative = replace(scan, data=scan.data.max() - scan.data)
    same, other = drawn(scan, scan), drawn(scan, negative)
    assert (same.panels[0].tiles[0].url != other.panels[0].tiles[0].url) == bool(under)
    assert f"corrected {contrasts[under]}" in other.note
    assert ("do not pool" in other.note) == ("FLAIR" not in contrasts)


def test_with_no_atlas_only_a_lesion_mask_is_shown(perfect, with_volumes):
    bare = replace(perfect, atlas=None, to_atlas=None)
    assert regions.gallery(Frame(bare)) is None and lesions.gallery(Frame(bare)) is None
    masked = with_volumes(bare, {"lesion": 0.2, **bare.volumes_ml}, lesion_mask=spot(bare))
    gallery = lesions.gallery(Frame(masked))
    assert outlined(gallery, "lesion mask") == {0, 1, 2} and not gallery.tables
    assert "not looked for" in gallery.note and "0.2 ml count as no tissue" in gallery.note


def test_a_mask_that_counts_as_wm_is_never_said_to_have_no_tissue(result):
    options, mask = Options(lesion_mask="drawn.nii", lesion_mask_as_wm=True), spot(result)
    masked = with_wmh(result, mask, options=options, lesion_mask=mask)
    assert "mask counts as WM, and among the lesions" in lesions.gallery(Frame(masked)).note
    record = json.loads(sidecar.to_json(sidecar.describe(masked, {})))
    for method in (methods.Method.of_result(masked), methods.Method.of_sidecar(record)):
        text, _ = methods.describe([method])
        assert "counted as white-matter lesion" in text and "no tissue" not in text


def test_the_methods_credit_the_sources_and_give_the_stages_own_numbers(result, perfect):
    text, works = methods.describe([methods.Method.of_result(result)])
    assert {"Manera", "Klein", "Lesjak", "Gaser"} < {work.split()[0] for work in works}
    assert f"exceeded {REFIT_ML:g} ml" in text and f"within {PERIVENTRICULAR_MM:g} mm" in text
    without, _ = methods.describe([methods.Method.of_result(perfect)])
    assert not re.search("lesion|parcel", without)
