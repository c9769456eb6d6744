"""The works that a methods paragraph may cite."""

# By the form in which a paragraph cites them.
REFERENCES = {
    "Ambroise et al., 1997": "Ambroise C, Dang M, Govaert G (1997). Clustering of spatial data by "
    "the EM algorithm. geoENV I: Geostatistics for Environmental Applications, 493-504.",
    "Arthur and Vassilvitskii, 2007": "Arthur D, Vassilvitskii S (2007). k-means++: the "
    "advantages of careful seeding. Proceedings of the 18th ACM-SIAM Symposium on Discrete "
    "Algorithms, 1027-1035.",
    "Billot et al., 2023": "Billot B, Greve DN, Puonti O, Thielscher A, Van Leemput K, Fischl B, "
    "Dalca AV, Iglesias JE (2023). SynthSeg: Segmentation of brain MRI scans of any contrast and "
    "resolution without retraining. Med Image Anal 86, 102789.",
    "Bishop, 2006": "Bishop CM (2006). Pattern Recognition and Machine Learning. Springer.",
    "Boykov et al., 2001": "Boykov Y, Veksler O, Zabih R (2001). Fast approximate energy "
    "minimization via graph cuts. IEEE Trans Pattern Anal Mach Intell 23(11), 1222-1239.",
    "Dempster et al., 1977": "Dempster AP, Laird NM, Rubin DB (1977). Maximum likelihood from "
    "incomplete data via the EM algorithm. J R Stat Soc B 39(1), 1-38.",
    "Fonov et al., 2011": "Fonov V, Evans AC, Botteron K, Almli CR, McKinstry RC, Collins DL, "
    "Brain Development Cooperative Group (2011). Unbiased average age-appropriate atlases for "
    "pediatric studies. NeuroImage 54(1), 313-327.",
    "Klein and Tourville, 2012": "Klein A, Tourville J (2012). 101 labeled brain images and a "
    "consistent human cortical labeling protocol. Front Neurosci 6, 171.",
    "Lesjak et al., 2018": "Lesjak Ž, Galimzianova A, Koren A, Lukin M, Pernuš F, Likar B, Špiclin "
    "Ž (2018). A novel public MR image dataset of multiple sclerosis patients with lesion "
    "segmentations based on multi-rater consensus. Neuroinformatics 16(1), 51-63.",
    "Lowekamp et al., 2013": "Lowekamp BC, Chen DT, Ibáñez L, Blezek D (2013). The design of "
    "SimpleITK. Front Neuroinform 7, 45.",
    "Manera et al., 2020": "Manera AL, Dadar M, Fonov V, Collins DL (2020). CerebrA, registration "
    "and manual label correction of Mindboggle-101 atlas for MNI-ICBM152 template. Sci Data 7, "
    "237.",
    "Mattes et al., 2003": "Mattes D, Haynor DR, Vesselle H, Lewellen TK, Eubank W (2003). PET-CT "
    "image registration in the chest using free-form deformations. IEEE Trans Med Imaging 22(1), "
    "120-128.",
    "Peel and McLachlan, 2000": "Peel D, McLachlan GJ (2000). Robust mixture modelling using the "
    "t distribution. Stat Comput 10(4), 339-348.",
    "Schwarz, 1978": "Schwarz G (1978). Estimating the dimension of a model. Ann Stat 6(2), "
    "461-464.",
    "T1Prep": "Gaser C. T1Prep (software). https://github.com/ChristianGaser/T1Prep.",
    "Van Leemput et al., 1999": "Van Leemput K, Maes F, Vandermeulen D, Suetens P (1999). "
    "Automated model-based bias field correction of MR images of the brain. IEEE Trans Med "
    "Imaging 18(10), 885-896.",
    "Van Leemput et al., 2003": "Van Leemput K, Maes F, Vandermeulen D, Suetens P (2003). A "
    "unifying framework for partial volume segmentation of brain MR images. IEEE Trans Med "
    "Imaging 22(1), 105-119.",
    "Vercauteren et al., 2009": "Vercauteren T, Pennec X, Perchant A, Ayache N (2009). "
    "Diffeomorphic demons: efficient non-parametric image registration. NeuroImage 45(1 Suppl), "
    "S61-S72.",
}


def references(text: str) -> list[str]:
    """The works that `text` cites."""
    return [full for short, full in REFERENCES.items() if short in text]
