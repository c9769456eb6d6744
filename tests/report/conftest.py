"""A segmentation made from a phantom's truth, a study of them, and a real browser."""

import csv
import json
import shutil
from contextlib import redirect_stderr
from hashlib import sha256
from io import BytesIO, StringIO
from pathlib import Path

import numpy as np
import pytest
from pypdf import PdfReader

from mrseg.cli import main
from mrseg.core.atlas import tissues_named
from mrseg.core.results import FittedModel, Registration, Segmentation, Trace
from mrseg.core.transform import Transform
from mrseg.io import sidecar
from mrseg.io.atlases import load_atlas
from mrseg.options import Options
from mrseg.report.scan import render
from mrseg.validation.phantom import BRIGHTEST, SIGNALS


@pytest.fixture(scope="session")
def perfect(head, with_volumes):
    means = BRIGHTEST * np.array(SIGNALS["T1w"])[:, None]
    volumes = head.volumes_ml | {"total": sum(head.volumes_ml.values())}
    model = FittedModel(
        means=means,
        covariances=np.full((3, 1, 1), 50.0**2),
        weights=np.array(list(head.volumes_ml.values())) / volumes["total"],
        fractions=np.eye(3),
        class_means=means,
        noise=np.array([30.0]),
        beta=0.4,
        bias_degree=3,
        traces=(Trace("mixture", (-1.0, -0.6, -0.5), True), Trace("neighbours", (0.2,), False)),
    )
    bare = Segmentation(
        scans=head.scans,
        options=Options(),
        fractions=head.fractions,
        labels=head.labels,
        atlas=load_atlas(),
        tissues=tissues_named(head.fractions),
        mask=head.mask,
        fields=head.fields,
        contrasts=("T1w",),
        measurements=(),
        model=model,
        registration=Registration(head.to_atlas.linear, 1.0, (Transform(),), stripped=False),
        to_atlas=head.to_atlas,
    )
    return with_volumes(bare, volumes)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=program)
        yield running
        running.close()


@pytest.fixture
def tab(browser):
    """A fresh profile's tab. A console message, an error or a fetch fails the test."""
    context = browser.new_context(viewport={"width": 1300, "height": 900})
    context.set_default_timeout(15_000)
    complaints = []
    context.on("console", lambda message: complaints.append(message.text))
    context.on("weberror", lambda error: complaints.append(str(error.error)))

    def note(request):
        if not (request.is_navigation_request() and request.url.startswith("file:")):
            complaints.append(request.url[:80])

    context.on("request", note)
    yield context.new_page()
    context.close()
    assert not complaints


@pytest.fixture
def visit(tab, tmp_path):
    """Opens HTML as a file."""

    def show(html):
        path = tmp_path / "page.html"
        path.write_text(html, "utf-8")
        tab.goto(path.as_uri())
        return tab

    return show


@pytest.fixture
def printed(tab):
    """Prints the tab, and gives each sheet's pieces of text with their places."""

    def pieces(sheet):
        found = []
        sheet.extract_text(
            visitor_text=lambda text, outer, inner, *_: found.append((text.strip(), outer, inner))
        )
        return [piece for piece in found if piece[0]]

    return lambda: [pieces(sheet) for sheet in PdfReader(BytesIO(tab.pdf(format="A4"))).pages]


class Study:
    """A BIDS study and its derivative, whose scans all have one result but for their volumes."""

    def __init__(self, root, result, report):
        self.source, self.out = root / "study", root / "é #1? %20"
        self._record, self._report = (
            json.loads(sidecar.to_json(sidecar.describe(result, {}))),
            report,
        )
        self._rng = np.random.default_rng(0)

    def add(self, *names, shrink=1, **changes):
        """Segments these scans, or does so again with another result. `shrink` scales the GM."""
        for name in names:
            anat = Path(*name.split("_"), "anat")
            for root in (self.source, self.out):
                (root / anat).mkdir(parents=True, exist_ok=True)
            (self.source / anat / f"{name}_T1w.nii.gz").write_text(name)
            (self.out / anat / f"{name}_report.html").write_text(self._report, "utf-8")
            ml = self._rng.uniform((690, 490, 295), (710, 510, 305)) * (shrink, 1, 1)
            scan = {"Name": f"{name}_T1w.nii.gz", "SHA256": sha256(name.encode()).hexdigest()}
            record = self._record | {
                "Inputs": [self._record["Inputs"][0] | scan],
                "Outputs": {"report": f"{name}_report.html"},
                "VolumesMl": dict(zip(("GM", "WM", "CSF", "total"), (*ml, sum(ml)), strict=True)),
            }
            (self.out / anat / f"{name}_dseg.json").write_text(json.dumps(record | changes))

    def run(self, *words):
        with redirect_stderr(StringIO()) as said:
            code = main(["run", str(self.source), str(self.out), "group", *words])
        self.said = said.getvalue()
        return code

    def table(self, *words):
        assert self.run(*words) == 0, self.said
        with (self.out / "group_volumes.tsv").open(encoding="utf-8") as file:
            return {row["scan"]: row for row in csv.DictReader(file, delimiter="\t")}

    def open(self, tab, *words):
        self.table(*words)
        tab.goto((self.out / "group_report.html").as_uri())
        return tab


@pytest.fixture(scope="session")
def report(perfect):
    return render(perfect)


@pytest.fixture
def study(perfect, report, tmp_path):
    """Twelve scans: sub-9 is doubtful, sub-4 outlying, and sub-7 the oddest of the rest."""
    made = Study(tmp_path, perfect, report)
    made.add(*(f"sub-{number}" for number in range(12)))
    made.add("sub-9", Warnings=["the field of view cuts off 11% of the brain"])
    made.add("sub-4", shrink=0.85)
    made.add("sub-7", shrink=0.93)
    return made
