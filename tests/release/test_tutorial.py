"""The tutorial's commands on the real ADHD-200 data, and the numbers that it quotes."""

import html
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.plugins import code_of

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
DECIMAL = r"\d+\.\d+"
REPORT_SECTIONS = {
    "Ranking": "top",
    "Verdicts": "top",
    "Findings": "findings",
    "Scorecard": "scorecard",
    "Cohort": "cohort",
    "Projections": "projections",
    "Variance explained": "permanova",
    "Classifiers": "classifiers",
    "Controlled settings": "controlled",
    "Decoding": "decoding",
    "Leakage": "leakage",
    "Sites": "sites",
}
"""For each heading of the tutorial, the id of the report's section that it explains."""


def section(heading):
    """The text from a heading of the tutorial to the next one."""
    start = PAGE.index(f"# {heading}")
    end = PAGE.index("\n##", start)
    return PAGE[start:end]


def blocks(heading, language):
    return re.findall(rf"^```{language}\n(.*?)^```", section(heading), re.MULTILINE | re.DOTALL)


def follow(heading, folder):
    """Run the commands under a heading, and return what they print."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks(heading, "sh"))],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def lay_out_as_downloaded(data, folder):
    for table in data.glob("phenotypes/*_phenotypic.csv"):
        site = folder / "ADHD200_AAL_TCs_filtfix" / table.name.removesuffix("_phenotypic.csv")
        site.mkdir(parents=True)
        (site / table.name).symlink_to(table)
        for number in pd.read_csv(table).iloc[:, 0]:
            participant = site / f"{number:07d}"
            participant.mkdir()
            for series in data.glob(f"timeseries/sfnwmrda{participant.name}_*"):
                (participant / series.name).symlink_to(series)


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    lay_out_as_downloaded(shared / "data/adhd200", folder)
    (folder / "prepare.py").write_text(code_of("tutorial.md"), encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def printed(folder):
    """What each step prints. ``.ci/run`` tests the first step, and the second is a download."""
    return {step: follow(step, folder) for step in ("3. ", "4. ", "6. ")}


@pytest.fixture(scope="module")
def report(folder, printed):
    """The text of each section of the report, by its id."""
    page = (folder / "audit/report.html").read_text(encoding="utf-8")
    top, *rest = re.split(r'<(?:h2|div) id="([\w-]+)">', page.split("</style>", 1)[1])
    sections = {"top": top, **dict(zip(rest[::2], rest[1::2], strict=True))}
    return {name: text_of(markup) for name, markup in sections.items()}


def test_the_commands_print_what_the_page_shows(printed):
    for step, output in printed.items():
        (shown,) = blocks(step, "text")
        for line in shown.splitlines():
            if line.strip() != "...":
                assert line in output.splitlines()


def test_each_quoted_number_is_in_its_section_of_the_report(report):
    assert re.findall(r"^### (.*)", PAGE, re.MULTILINE) == [*REPORT_SECTIONS, "What to conclude"]
    for heading, name in REPORT_SECTIONS.items():
        quoted = set(re.findall(DECIMAL, section(f"{heading}\n")))
        assert quoted <= set(re.findall(DECIMAL, report[name])), heading


def test_the_scorecard_is_the_runs(folder, printed):
    scorecard = pd.read_csv(folder / "audit/tables/harmonizers.tsv", sep="\t")
    assert len(scorecard) == 4
    for row in scorecard.itertuples():
        cells = " | ".join(f"{100 * share:.1f} %" for share in (row.target_lda, row.target_within_sites))
        before, after = re.escape(f"| `{row.features}` | {row.harmonization} | about "), re.escape(f" % | {cells} |")
        (estimate,) = re.findall(rf"{before}(\d+){after}", PAGE)
        # The estimate rests on draws along eigenvectors, whose signs can differ between machines.
        assert 100 * row.site_strongest == pytest.approx(int(estimate), abs=4)


def test_the_findings_are_the_runs(folder, printed):
    findings = pd.read_csv(folder / "audit/tables/findings.tsv", sep="\t")
    titles = findings.groupby("severity").title.unique()
    _header, *explained = re.findall(r"^\| (.*?) \|", section("Findings\n"), re.MULTILINE)
    assert explained == list(titles["serious"])
    assert len(titles["caution"]) == 7
    assert "length" in set(findings.rule)
    assert "The amplitude at NYU" in (folder / "audit/sites/NYU/report.html").read_text(encoding="utf-8")


def test_the_rehearsal_has_the_stewards_page_that_is_described(folder, printed):
    page = (folder / "rehearsal/sites/NYU/report.html").read_text(encoding="utf-8")
    assert "Keep it at your site" in page and "nearly their own values" in page
    assert "Membership AUC" in (folder / "rehearsal/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["controlled", "sites_alff"])
def test_the_pictures_have_the_runs_numbers(folder, printed, name):
    shown = (ROOT / f"docs/images/adhd200_{name}.svg").read_text(encoding="utf-8")
    drawn = (folder / f"audit/figures/{name}.svg").read_text(encoding="utf-8")
    numbers = re.findall(DECIMAL, text_of(drawn))
    assert numbers
    assert re.findall(DECIMAL, text_of(shown)) == numbers, "copy the figure from a run of the tutorial"
