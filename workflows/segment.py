"""Segment one head with the Nipype workflow: python workflows/segment.py SCAN [SCAN ...] OUT_DIR"""

import argparse
import tempfile
from pathlib import Path

from mrseg.workflows import init_segment_wf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scans", nargs="+", type=Path, metavar="SCAN")
parser.add_argument("output_dir", type=Path, metavar="OUT_DIR")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    workflow = init_segment_wf()
    workflow.base_dir = scratch
    workflow.config["execution"]["crashdump_dir"] = scratch
    workflow.inputs.inputnode.in_files = [str(scan.absolute()) for scan in args.scans]
    workflow.inputs.inputnode.output_dir = str(args.output_dir.absolute())
    workflow.run()
