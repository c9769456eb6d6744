#!/bin/bash
# Shows five-tissue images to MRtrix, which Debian has as mrtrix3.
source "$(dirname "$0")/setup.sh"
need 5ttcheck 5tt2gmwmi mrstats

run_locally --five-tissue
while read -r image; do
    # Of voxels that do not sum to 1, it only warns.
    5ttcheck "$image" 2>&1 | tee "$scratch/said" | grep 'checked OK' || fail "$(cat "$scratch/said")"
    5tt2gmwmi -quiet -force "$image" "$scratch/seeds.nii"
    [ "$(mrstats -ignorezero -output count "$scratch/seeds.nii")" -gt 0 ] || fail "$image has no seeds"
done < <(find "$scratch/local" -name '*_desc-5tt_probseg.nii.gz')
[ -e "$scratch/said" ] || fail "no five-tissue image was written"
echo "MRtrix check passed"
