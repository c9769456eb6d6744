#!/bin/bash
# Shows a study's results to the BIDS validator, pybids and sMRIPrep.
source "$(dirname "$0")/setup.sh"
make_checkers

check() {
    "$CHECKERS/bin/bids-validator-deno" --ignoreWarnings "$1"
    "$CHECKERS/bin/python" "$checks/read_derivative.py" "$1"
}
run_locally
check "$scratch/local"
echo "== with every optional output"
"$BIN/mrseg" run "$STUDY" "$scratch/all" participant --contrasts T1w T2w --standard-space --student-t \
    --standard-resolution 2 --aligned-scans --fill-lesions --nuisance-masks --five-tissue \
    --parcellation "$checks/../data/atlases/mrseg_atlases/population/DKT.nii.gz"
"$BIN/mrseg" run "$STUDY" "$scratch/all" group
check "$scratch/all"
echo "== with an atlas of four classes, a lesion mask and rarer names"
"$BIN/python" "$checks/simulate_rarities.py" "$scratch/rare" "$scratch/atlas"
"$BIN/mrseg" run "$scratch/rare" "$scratch/own" participant --atlas "$scratch/atlas" --standard-space
"$BIN/mrseg" run "$scratch/rare" "$scratch/own" group
check "$scratch/own"
grep -qx $'4\tnuclei' "$scratch"/own/sub-a+b/anat/*_dseg.tsv || fail "the fourth class has no name"
grep -qx $'7\tlesion' "$scratch"/own/sub-a+b/anat/*_dseg.tsv || fail "the lesion mask was not used"
echo "== from subject folders"
"$BIN/mrseg" run "$scratch/rare" "$scratch/plain" participant --pattern '{subject}/anat/*_T1w.nii.gz'
check "$scratch/plain"
echo "BIDS check passed"
