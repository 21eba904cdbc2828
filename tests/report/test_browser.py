"""The pages in Chromium."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from fedaudit.report.outputs import write_outputs
from tests.consortium import consortium, embeddings, people
from tests.report.conftest import FEATURES, LEVELS, SITES

QUIET = "--disable-background-networking --disable-component-update --disable-sync --no-first-run --disable-quic"
A4 = 688
"""Pixels between the margins."""
FAULTS = """() => {
  const faults = [...document.querySelectorAll('html, .scroll, figure, .card, .finding')]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => 'too wide: ' + box.textContent.slice(0, 60));
  for (const svg of document.querySelectorAll('svg')) {
    const sheet = svg.getBoundingClientRect();
    const boxes = [...svg.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
    boxes.forEach(([text, a], place) => {
      if (a.left < sheet.left || a.right > sheet.right || a.top < sheet.top || a.bottom > sheet.bottom)
        faults.push('clipped: ' + text);
      for (const [other, b] of boxes.slice(0, place))
        if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3)
          faults.push(`overlap: ${text} | ${other}`);
    });
  }
  for (const link of document.querySelectorAll('a[href^="#"]'))
    if (!document.querySelector(link.hash)) faults.push('dead link: ' + link.hash);
  return faults.concat([...document.images].filter(image => !image.naturalWidth).map(image => 'broken: ' + image.alt));
}"""


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    """The outputs of a consortium of 2 sites, and of one of 50."""
    rng, folders = np.random.default_rng(0), {n: tmp_path_factory.mktemp("sized") for n in (2, 50)}
    for n, folder in folders.items():
        frame = people(rng, [36] * n)
        frame["age"] += frame.site.str[1:].astype(int)
        sites = list(frame.site.unique())
        group = consortium(
            folder,
            frame,
            embeddings(rng, frame, 6),
            hosts={f"node {number}": sites[number::3] for number in range(min(3, n))},
            policy={"allow_full_width": True},
            components=3,
            analyses=["cohort", "projections", "classifiers"] if n == 50 else [],  # the others add only more rows
            harmonizers={},
        )
        write_outputs(group.run_and_report(), folder)
    return folders


@pytest.fixture(scope="module")
def browser(audit, private, sized):
    """After the audits, which cannot run inside Playwright's event loop."""
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())


def visit(browser, path):
    """The page, and all that went wrong on screen and in print. Nothing but the file itself is let through."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True), []
    page.on("console", lambda message: faults.append(f"console: {message.text}"))
    page.on("pageerror", lambda error: faults.append(f"error: {error}"))
    page.on("dialog", lambda dialog: faults.append("dialog") or dialog.dismiss())
    page.on(
        "request", lambda sent: sent.url.startswith(("data:", path.as_uri())) or faults.append(f"request: {sent.url}")
    )
    page.goto(path.as_uri())
    faults += page.evaluate(FAULTS)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4, "height": 1000})
    faults += [f"in print, {fault}" for fault in page.evaluate(FAULTS)]
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 1280, "height": 800})
    return page, faults


def test_the_checks_notice_a_bad_page(browser, tmp_path):
    (tmp_path / "bad.html").write_text(
        '<img src="other.png"><script>throw 1</script><a href="#x"></a><p style="width: 900px">wide</p>'
        '<svg width="50" height="50"><text y="20">a long text</text><text y="22">over it</text></svg>'
    )
    kinds = {fault.partition(":")[0] for fault in visit(browser, tmp_path / "bad.html")[1]}
    assert {"request", "console", "error", "broken", "dead link", "clipped", "overlap", "in print, too wide"} <= kinds


def test_the_consortiums_page(browser, audit):
    page, faults = visit(browser, audit.out / "report.html")
    assert not faults and page.locator("img").count() == 2
    text = page.inner_text("body")
    assert all(name in text for name in (*SITES[:4], *LEVELS, FEATURES, audit.results.study.name, "<u>1"))
    assert not page.locator("script, em, u").count()
    scorecard = page.locator(".scorecard").bounding_box()
    assert scorecard["y"] + scorecard["height"] < 800


@pytest.mark.parametrize("name", ["node-0/report.html", "node-4/report.html", "node-1/consortium/report.html"])
def test_a_nodes_pages(browser, audit, name):
    page, faults = visit(browser, audit.group.out / name)
    assert not faults and FEATURES in page.inner_text("body") and not page.locator("script, em, u, img").count()


@pytest.mark.parametrize("name", ["report.html", "nodes/node-0/report.html"])
def test_a_private_run_says_so_on_the_first_screen(browser, private, name):
    page, faults = visit(browser, private.out / name)
    assert not faults and page.get_by_text("ε = 4, δ = 1e-05: all figures are noised").first.bounding_box()["y"] < 200


@pytest.mark.parametrize("n_sites", [2, 50])
def test_few_sites_and_many(browser, sized, n_sites):
    for name in ("report.html", "node-0/report.html"):
        page, faults = visit(browser, sized[n_sites] / name)
        assert not faults and f"{n_sites}: S" in page.text_content("body")
