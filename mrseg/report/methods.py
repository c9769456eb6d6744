"""A methods paragraph that says what was run, with its references."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from string import Template
from typing import Any

import numpy as np

from mrseg.core.atlas import TISSUES
from mrseg.core.results import Segmentation
from mrseg.derived.regions import region_table
from mrseg.io import findings
from mrseg.io.names import entities
from mrseg.report.citations import references
from mrseg.report.main_regions import has_sums
from mrseg.version import __version__

_FIRST_RELEASE = "0.1.0"
_CONTRASTS = {
    "T1w": "T1-weighted",
    "T2w": "T2-weighted",
    "PDw": "proton-density-weighted",
    "image": "MR",
}
_CLASSES = {"GM": "grey matter", "WM": "white matter", "CSF": "cerebrospinal fluid"}
_MODELS = {
    "vb": "variational Bayes (Bishop, 2006)",
    "em": "maximum-likelihood EM (Dempster et al., 1977)",
    "map": "maximum a posteriori EM (Dempster et al., 1977)",
}
_STARTS = {
    "atlas": "the atlas",
    "kmeans": "k-means++ (Arthur and Vassilvitskii, 2007)",
    "dual-em": "dual EM (a second EM over the means of repeated EM runs)",
}
_SELECTIONS = {
    "bic": "the Bayesian information criterion (Schwarz, 1978)",
    "prune": "pruning under a sparse Dirichlet prior",
    "stick-breaking": "pruning under a stick-breaking prior",
}


@dataclass(frozen=True, kw_only=True)
class Method:
    """What was done to one scan."""

    version: str
    options: Mapping[str, Any]
    contrasts: Sequence[str]
    classes: Sequence[str]
    alignments: Sequence[Any]  # each scan's matrix
    atlas: str | None  # "bundled" or "custom"
    supplied: bool  # the registration was the user's
    warped: bool  # by mrseg
    stripped: bool
    mask_given: bool
    has_lesion: bool  # a lesion mask that is counted apart
    lesion_contrasts: Sequence[str]  # those that WM lesions were looked for in
    regions: Collection[str]  # the rows of their table
    parcellations: Collection[str]  # those with files of their own
    has_anomalies: bool
    fractions: Any  # (component, tissue)
    degree: int
    beta: float
    space: str | None  # that the maps were resampled to
    drift: float | None = None  # as in `VisitFit`; None if it was segmented alone

    @classmethod
    def of_result(cls, result: Segmentation) -> Method:
        registration, model = result.registration, result.model
        first, last = registration.to_atlas, result.to_atlas
        return cls(
            version=__version__,
            options=asdict(result.options),
            contrasts=result.contrasts,
            classes=list(result.fractions),
            alignments=[moved.affine for moved in registration.alignments],
            atlas=("bundled" if result.atlas.bundled else "custom") if result.atlas else None,
            supplied=registration.supplied,
            warped=bool(first and last and last.displacement and not first.displacement),
            stripped=registration.stripped,
            mask_given=result.mask_given,
            has_lesion=result.has_lesion,
            lesion_contrasts=(findings.describe_lesions(result) or {}).get("Contrasts", ()),
            regions=table.volumes_ml if (table := region_table(result)) else (),
            parcellations=list(result.parcels),
            has_anomalies=bool(findings.anomalies(result)),
            fractions=model.fractions,
            degree=model.bias_degree,
            beta=model.beta,
            space=result.standard.space if result.standard else None,
            drift=result.visit.drift if result.visit else None,
        )

    @classmethod
    def of_sidecar(cls, record: Mapping[str, Any]) -> Method:
        options, model, transform = record["Options"], record["Model"], record["AtlasTransform"]
        supplied = bool(transform and transform.get("Supplied"))
        resampled = (name for key, name in record["Outputs"].items() if key.startswith("modulated"))
        return cls(
            version=record["Version"],
            options=options,
            contrasts=[each["Contrast"] for each in record["Inputs"]],
            classes=model["Classes"],
            alignments=[each["Alignment"] for each in record["Inputs"]],
            atlas=transform and ("custom" if options["atlas"] else "bundled"),
            supplied=supplied,
            warped=bool(transform and transform["NonLinear"] and not supplied),
            stripped=record["SkullStripped"],
            mask_given=bool(options["mask"]),
            has_lesion=bool(options["lesion_mask"]) and not options["lesion_mask_as_wm"],
            lesion_contrasts=(record.get("Lesions") or {}).get("Contrasts", ()),
            regions=record.get("RegionsMl") or (),
            parcellations=list(record.get("ParcellationsMl", ())),
            has_anomalies=bool(record.get("Unexplained")),
            fractions=model["Fractions"],
            degree=model["BiasDegree"],
            beta=model["Beta"],
            space=entities(next(resampled, "")).get("space"),
            drift=(record.get("Longitudinal") or {}).get("Drift"),
        )


def describe(methods: Sequence[Method]) -> tuple[str, list[str]]:
    """The paragraph for one scan or a whole study, and the works that it cites.

    A sentence that holds for only some scans says how many, and a value that differs is a range.
    """
    sentences = []
    for part in (
        _opening,
        _visits,
        _alignment,
        _mask,
        _mixture,
        _bias,
        _space,
        _lesions,
        _regions,
        _outputs,
        _change,
    ):
        holders = defaultdict(list)
        for method in methods:
            # The first release had another atlas, warp and mask, which its own reports describe.
            if part is _opening or method.version != _FIRST_RELEASE:
                for sentence in part(method):
                    holders[sentence].append(method)
        for sentence, own in holders.items():
            sentence = Template(sentence).safe_substitute(
                scope="each scan" if methods[1:] else "this scan",
                beta=_range([method.beta for method in own]),
                degree=_range([method.degree for method in own]),
            )
            if len(own) < len(methods):
                sentence += f" ({len(own):,} of {len(methods):,} scans)"
            sentences.append(f"{sentence}.")
    text = " ".join(sentences)
    if methods[1:] and all(method.drift is None for method in methods):
        text = f"Each of {len(methods):,} scans was processed by itself. {text}"
    return text, references(text)


def _range(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (min(values), max(values))))


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def _spelled(contrasts: Sequence[str]) -> str:
    return _listed([_CONTRASTS.get(name, name) for name in contrasts])


def _opening(method: Method) -> Iterator[str]:
    contrasts = _spelled(method.contrasts)
    subject = "images were jointly" if method.contrasts[1:] else "image was"
    classes = _listed([_CLASSES.get(name, name) for name in method.classes])
    if all(name.startswith("class") for name in method.classes):
        classes = f"{len(method.classes)} unnamed intensity classes"
    yield f"The {contrasts} {subject} segmented into {classes} with mrseg {method.version}"


def _visits(method: Method) -> Iterator[str]:
    if method.drift is None:
        return
    yield (
        "Each person's visits were registered to their own mean, on which the atlas, the mask and "
        "the mixture were fitted once. Each visit was then classified on its own grid, with its "
        "own deformation, and with its bias field, intensities and sharpness matched to that mean"
    )


def _alignment(method: Method) -> Iterator[str]:
    if any(not np.allclose(matrix, np.eye(4)) for matrix in method.alignments[1:]):
        yield "The other images were rigidly aligned to the first"
    if method.atlas is None:
        yield "No atlas was used"
        return
    atlas = (
        "A probabilistic atlas of the whole head, built from the label maps of SynthSeg (Billot et "
        "al., 2023) in the space of the ICBM152 2009c template (Fonov et al., 2011),"
    )
    if method.atlas == "custom":
        atlas = "A custom atlas"
    how = "beforehand"
    if not method.supplied:
        how = "affinely by mutual information (Mattes et al., 2003) in SimpleITK "
        how += "(Lowekamp et al., 2013)"
    yield f"{atlas} was registered {how}, and supplied the class priors"
    if method.warped:
        yield (
            "The registration was refined by a diffeomorphic warp with compositive demons "
            "(Vercauteren et al., 2009), fitted in turn with a generative model of the head's "
            "intensities"
        )


def _mask(method: Method) -> Iterator[str]:
    if method.mask_given:
        yield "Voxels within a supplied mask were classified"
    elif method.atlas is None:
        yield "All non-zero voxels were classified"
    elif method.stripped:
        yield "The image had been skull-stripped beforehand"
    else:
        yield (
            "The model of the head located the inner surface of the skull, and the volume within "
            "it was taken as the intracranial volume"
        )
    if method.has_anomalies:
        yield "Regions that the model could not explain were left out of the fit, but classified"
    if method.has_lesion:
        yield "Voxels within a supplied lesion mask were left out of the fit and given no tissue"
    elif method.options["lesion_mask_as_wm"] and method.options["lesion_mask"]:
        counted = "white-matter lesion" if method.lesion_contrasts else "white matter"
        yield f"A supplied lesion mask was left out of the fit and counted as {counted}"


def _mixture(method: Method) -> Iterator[str]:
    options = method.options
    if not options["no_denoise"]:
        yield "Intensities were denoised by a filter tuned with Stein's unbiased risk estimate"
    family = "Student-t (Peel and McLachlan, 2000)" if options["student_t"] else "Gaussian"
    start = options["init"] or ("atlas" if method.atlas else "kmeans")
    yield (
        f"Intensities were modelled by a {family} mixture, started from {_STARTS[start]} and "
        f"fitted by {_MODELS[options['model']]}"
    )
    if options["classes"] == "auto":
        criterion = _SELECTIONS[options["selection"] or "bic"]
        yield f"The number of classes was chosen for $scope by {criterion}"
    if min(map(max, method.fractions)) < 1 - 1e-6:
        yield "Mixed components modelled partial volume (Van Leemput et al., 2003)"


def _bias(method: Method) -> Iterator[str]:
    chosen = " (chosen for $scope)" if method.options["bias_degree"] is None else ""
    if method.degree:
        yield (
            f"A multiplicative bias field, a polynomial of degree $degree{chosen} in the "
            "logarithm of intensity, was estimated with the mixture (Van Leemput et al., 1999)"
        )
    else:
        yield "No bias field was estimated"


def _space(method: Method) -> Iterator[str]:
    options = method.options
    chosen = ", chosen for $scope from its noise" if options["beta"] is None else ""
    edges = ", weakened across intensity edges" if options["contrast_sensitive"] else ""
    prior = f"a Markov random field over {options['connectivity'] or 6} neighbours"
    prior += f" (β = $beta{chosen}{edges})"
    if options["spatial"] == "graphcut":
        yield f"Labels were found under {prior} by alpha-expansion (Boykov et al., 2001)"
    elif options["spatial"] == "nem" and method.beta:
        yield f"Neighbourhood EM (Ambroise et al., 1997) imposed {prior}"
    else:
        yield "No neighbourhood prior was used"


def _lesions(method: Method) -> Iterator[str]:
    if not (contrasts := method.lesion_contrasts):
        return
    images = f"{_spelled(contrasts)} image{'s' if contrasts[1:] else ''}"
    yield f"White-matter lesions were sought in the {images}, and counted as white matter"
    prior = "the atlas's spatial prior"
    if method.atlas == "bundled":
        prior = "a spatial prior made from lesion masks of people with multiple sclerosis (Lesjak "
        prior += "et al., 2018) and from T1Prep's map of age-related lesions"
    yield (
        f"A lesion class was weighed against normal tissue in each voxel, under {prior}; the prior "
        "was scaled by the person's own load, and raised near other lesions"
    )
    yield "If lesions exceeded 5 ml, the fit was repeated without them"
    if {"T1w", "T2w"} & set(contrasts):
        yield "Apparent grey matter on the ventricles' walls was given to white matter and fluid"
    if "WMH-periventricular" in method.regions:
        yield "Lesions within 10 mm of the lateral ventricles were called periventricular"


def _regions(method: Method) -> Iterator[str]:
    bundled = method.atlas == "bundled"
    if method.regions:
        yield "Each tissue was divided among the atlas's regions of that tissue"
    if has_sums(method.regions) and set(TISSUES) <= set(method.classes):
        nuclei = (
            "The deep nuclei, hippocampus, amygdala, brainstem and choroid plexus were labelled"
            if bundled
            else "The atlas's deep structures were labelled"
        )
        yield f"{nuclei} by their priors and by intensities estimated for each"
    if method.regions and bundled:
        yield (
            "The priors of the nuclei, hippocampus and amygdala were averaged with the labels of "
            "CerebrA (Manera et al., 2020), whose 62 parcels of the Desikan-Killiany-Tourville "
            "protocol (Klein and Tourville, 2012) were carried to the cortex by the registration"
        )
    if method.parcellations:
        names = _listed(list(method.parcellations))
        yield f"Grey matter was also measured in the parcels of {names}"


def _outputs(method: Method) -> Iterator[str]:
    if method.options["spatial"] == "graphcut":
        yield "Volumes are those of the labelled voxels"
    else:
        yield "Volumes are sums of each tissue's partial-volume fractions"
    if method.space:
        yield (
            f"The maps were resampled to {method.space} space, with and without "
            "modulation by the Jacobian determinant of the whole transform"
        )


def _change(method: Method) -> Iterator[str]:
    if method.drift is None:
        return
    if not math.isclose(method.drift, 1):  # a lone visit's is 1 but for rounding
        yield (
            "Volumes were corrected for the scanner's scale, as measured on the skull, so that a "
            "person's visits share one intracranial volume"
        )
    yield (
        "Change since a person's first visit is given in percent of the two volumes' mean, and was "
        "mapped from the Jacobian determinants of the visits' deformations"
    )
    if "FLAIR" in method.lesion_contrasts:
        yield (
            "A lesion was called new or enlarged where voxels had become lesion since the visit "
            "before, and the FLAIR had grown brighter there by more than its noise"
        )
