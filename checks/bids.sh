#!/bin/bash
# Shows a study's results to the BIDS validator, pybids and sMRIPrep. They are large, so they get
# an environment of their own, CHECKERS, which is made on first use.
source "$(dirname "$0")/setup.sh"
CHECKERS=${CHECKERS:-$checks/../build/checkers}
if [ ! -x "$CHECKERS/bin/bids-validator-deno" ]; then
    "$BIN/python" -m venv "$CHECKERS"
    "$CHECKERS/bin/pip" install --quiet bids-validator-deno pybids smriprep
fi
export NIPYPE_NO_ET=1 DENO_NO_UPDATE_CHECK=1

check() {
    "$CHECKERS/bin/bids-validator-deno" --ignoreWarnings "$1"
    "$CHECKERS/bin/python" "$checks/read_derivative.py" "$1"
}
run_locally
check "$scratch/local"
echo "== with every optional output"
"$BIN/mrseg" run "$STUDY" "$scratch/all" participant --contrasts T1w T2w --standard-space --student-t
check "$scratch/all"
echo "BIDS check passed"
