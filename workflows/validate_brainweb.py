#!/usr/bin/env python3
"""Score mrseg on a folder of BrainWeb downloads, stage by stage.

python workflows/validate_brainweb.py BRAINWEB_DIR OUT_DIR
"""

import argparse
import sys
from pathlib import Path

from mrseg import MrsegError
from mrseg.validation.brainweb import find_trials
from mrseg.validation.summary import BRAINWEB, validate

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    try:
        outcome = validate(
            find_trials(args.folder), BRAINWEB, args.output, stages=True, progress=print
        )
    except MrsegError as error:
        sys.exit(str(error))
    sys.exit("\n".join(map(str, outcome.failures)) or None)
