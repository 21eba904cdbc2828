"""The steward's page: its numbers against a real run, the second channel, and the printed sheet."""

import html
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from fedaudit.config.site import read_study
from fedaudit.coordinator.run import coordinate
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.disclosure.summary import summarize
from fedaudit.errors import PolicyError
from fedaudit.protocol.registry import Release
from fedaudit.site.check.page import MEASURED
from fedaudit.site.loading import load_site
from fedaudit.site.node import SiteNode
from fedaudit.transport.in_process import InProcess
from tests.enrolment.conftest import INVITATION, NODES, SITE, STUDY, edit, fedaudit, here, invite_again, joined  # noqa: F401
from tests.release.test_privacy_pages import ROOT, rows_under
from tests.report.test_browser import QUIET

PAGE = Path("n0/out/approval.html")


def words_of(page=PAGE):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.read_text().partition("<body>")[2])).split())


def run(code):
    for node in NODES:
        fedaudit("approve", f"{node}/site.toml", code)
    nodes = {node: SiteNode.open(load_site(Path(node, "site.toml"))).node.handle for node in NODES}
    coordinate(read_study(load_site(Path(SITE))), InProcess(nodes), lambda _: None)


def test_nothing_at_a_site_tells_the_code_before_it_has_come_by_the_other_channel(joined):  # noqa: F811
    said = [fedaudit("join", SITE, INVITATION), fedaudit("join", SITE, INVITATION, "--check"), PAGE.read_text()]
    fingerprint = re.search(r"Fingerprint: (\S+)", said[1])[1]
    for refused in (("approve", SITE, fingerprint), ("node", SITE)):
        with pytest.raises(PolicyError) as refusal:
            fedaudit(*refused)
        said.append(str(refusal.value))
    said += [path.read_text() for path in Path("n0").rglob("*") if path.is_file()]
    assert not [text for text in said if joined[:9] in text or joined[-9:] in text]

    fedaudit("approve", SITE, joined)
    assert fingerprint in words_of() and fingerprint in fedaudit("ledger", SITE)
    edit(SITE, "policy", allow_wide=True)
    assert fingerprint not in fedaudit("check", SITE), "the page of another policy is another page"


def test_a_real_run_keeps_within_the_page(joined):  # noqa: F811
    edit(STUDY, analyses=["cohort", "permanova", "classifiers"])
    code = invite_again()
    frame = pd.read_csv("S0.csv")
    women = frame.index[(frame.split == "test") & (frame.sex == "F") & (frame.diagnosis == "patient")]
    frame.drop(index=women[2:]).to_csv("S0.csv", index=False)
    fedaudit("check", SITE)
    words = words_of()
    assert "sub-P" not in words and "In a head count 2 people (S0, test, diagnosis patient, sex F)" in words

    run(code)
    summary = summarize(read_ledger(Path("n0/out/ledger.jsonl")))
    amounts = re.search(r"Answers Numbers (.*?) Our program", words)[1]
    numbers = [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", amounts)]
    assert summary.total.times <= sum(numbers[::2]) and summary.total.numbers <= sum(numbers[1::2])
    assert all(f" {row.statistic} " in words for row in summary.released)
    fewest = int(re.search(r"In our own average No fewer than (\d+)", words)[1])
    assert 5 <= fewest <= min(row.fewest for row in summary.released if row.release is Release.SITE)
    assert re.search(rf"Runs\n.*\n.* trial +57 +{summary.total.numbers:,} .*within the list", fedaudit("ledger", SITE))


def test_the_page_follows_the_policy(joined):  # noqa: F811
    fedaudit("check", SITE)
    assert "outsider 65 times" in words_of() and "Any number of features" not in words_of()
    assert "fewer than 5 people." in words_of() and "If others run without us" in words_of()
    edit(SITE, "policy", allow_wide=True, allow_site_releases=False, allow_dominant=True)
    fedaudit("check", SITE)
    assert "unless the program is altered" in words_of()
    for expected in ("outsider 94 times", "Any number of features", "In our own average None", "of our own 0 0"):
        assert expected in words_of()


def test_the_measured_risks_are_those_of_the_threat_model():
    rows = {row[0].strip("`"): row[3:] for row in rows_under("threats.md", "Policy") if row[1].startswith("116")}
    assert {policy: tuple(map(float, row)) for policy, row in rows.items()} == MEASURED
    threats = (ROOT / "docs/threats.md").read_text()
    for figure in ("220 test participants", "| 48 people |", "all 220", "0.80 to 0.84", "1 to 4 of 12", "740 people"):
        assert figure in threats, "the template of the page quotes this"


def test_a_private_study_promises_epsilon_and_no_group_size(joined):  # noqa: F811
    edit(STUDY, protocol="disjoint", harmonizers={}, dp={"epsilon": 4})
    edit(SITE, "policy", "dp", epsilon=8)
    invite_again()
    fedaudit("check", SITE)
    sheet = words_of().partition("Appendix")[0]
    assert "ε = 4" in sheet and "ε = 0 of 8 is spent" in sheet and "more than 75 times in 100" in sheet
    assert "fewer than 5" not in sheet and "ADHD" not in sheet

    edit(STUDY, "dp", noise="shared")
    edit(SITE, "policy", honest_nodes=3)
    invite_again()
    fedaudit("check", SITE)
    sheet = words_of().partition("Appendix")[0]
    assert "if at least 3 of the 3 nodes" in sheet and "holds if the other sites add their noise" in sheet


def crowded_page(code):
    """After a run, with every loose setting, many changes and long names that hold markup."""
    run(code)
    name = "<script>alert(1)</script> " + "a long name " * 8
    edit(STUDY, name=name, seed=3, components=4, test_fraction=0.25, analyses=["classifiers"], final_fit=True)
    edit(STUDY, "nodes", "n1", optional=True)
    invite_again()
    edit(SITE, cover_changes=False)
    edit(SITE, "policy", allow_wide=True, allow_dominant=True, allow_full_width=True, min_count=2, features=["x"])
    frame = pd.read_csv("S0.csv")
    frame.loc[0, "age"] = 30
    frame[:-1].to_csv("S0.csv", index=False)
    fedaudit("check", SITE)


def test_the_part_to_sign_fits_one_sheet(joined):  # noqa: F811
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    crowded_page(joined)
    assert "more stand at the top of the appendix" in words_of() and "<script>" not in PAGE.read_text()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET.split()).new_page(offline=True)
        page.goto(PAGE.absolute().as_uri())
        page.evaluate("document.querySelector('#appendix').remove()")
        printed = [page.pdf(format=paper) for paper in ("A4", "Letter")]
    assert [len(re.findall(rb"/Type\s*/Page\b", pdf)) for pdf in printed] == [1, 1]
