"""The pages in Chromium."""

import os
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

from fedaudit.plots.charts import style, to_svg
from fedaudit.plots.legend import Key
from fedaudit.plots.matrices import Cell, matrix_figure
from fedaudit.plots.planes import add_histogram, add_plane
from fedaudit.plots.rows import Mark, Panel, Row, row_figure
from fedaudit.plots.sheet import Sheet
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
  const ids = [...document.querySelectorAll('[id]')].map(element => element.id);
  faults.push(...ids.filter((id, place) => ids.indexOf(id) < place).map(id => 'id used twice: ' + id));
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
        write_outputs(group.run(), folder)
        group.nodes["node 0"].write_report()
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
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    faults += page.evaluate(FAULTS)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4, "height": 1000})
    faults += [f"in print, {fault}" for fault in page.evaluate(FAULTS)]
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 1280, "height": 800})
    return page, faults


def test_the_checks_notice_a_bad_page(browser, tmp_path):
    (tmp_path / "bad.html").write_text(
        '<img src="other.png"><script>throw 1</script><a href="#x" id="y"></a><p id="y" style="width: 900px">wide</p>'
        '<svg width="50" height="50"><text y="20">a long text</text><text y="22">over it</text></svg>'
    )
    kinds = {fault.partition(":")[0] for fault in visit(browser, tmp_path / "bad.html")[1]}
    assert {"request", "console", "error", "broken", "dead link", "clipped", "overlap", "in print, too wide"} <= kinds
    assert "id used twice" in kinds


def awkward_figures():
    """Long names, and numbers of many digits, in each kind of figure and in one as a plug-in would make it."""
    names = [f"{number} {name}" for number in range(4) for name in (*SITES, "SPEY" * 20)]
    sheet = Sheet(" ".join(names), 400, [Key(name, linestyle="solid") for name in names])
    for column, scale in enumerate([1e-7, 3e-4, 4e5]):
        extent = scale * np.array([[-1, -1], [1, 1]])
        add_plane(sheet, (240 * column, 0), (240, 200), title=names[5], axis_names=names[3:5], extent=extent)
    add_histogram(sheet, (0, 200), (360, 150), np.linspace(-9e4, 9e4, 300_000), title="γ", unit="", reference=0)
    yield sheet.figure
    panels = []
    for scale in (1e-5, 1, 9e4, -3e6):
        marks = {Row(name, names[3]): Mark(scale * n, f"{scale * n:.1f}") for n, name in enumerate(names[:6])}
        panels.append(Panel(names[5], marks, "bars"))
    yield row_figure("rows", panels)
    cells = {(row, column): Cell(1, "12345") for row in range(2) for column in range(13)}
    yield matrix_figure("matrices", names[:13], dict.fromkeys(names[:6], cells))
    figure = Figure(figsize=(5, 3))
    axes = figure.add_subplot(title="A plug-in", xlabel="seconds", ylabel="sites")
    axes.barh(SITES[:3], [1, 20, 300], label="$a$")
    axes.legend()
    yield figure


def test_awkward_names_and_numbers_fit(browser, tmp_path):
    with style():
        drawn = [to_svg(figure, "Synthetic data. " * 9) for figure in awkward_figures()]
    page = '<meta charset="utf-8"><style>svg { max-width: 100% }</style>' + "".join(drawn)
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    assert not visit(browser, tmp_path / "page.html")[1]


def test_the_consortiums_page(browser, audit):
    page, faults = visit(browser, audit.out / "report.html")
    assert not faults and page.locator("img").count() == 2
    text = page.inner_text("body")
    assert all(name in text for name in (*SITES[:4], *LEVELS, FEATURES, audit.results.study.name, "<u>1"))
    assert not page.locator("script, em, u").count()


def test_the_first_screen_has_the_ranking_and_the_verdicts_and_links_unfold_the_rest(browser, audit):
    page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
    page.goto((audit.out / "report.html").as_uri())
    ranking, cards = (page.locator(name).bounding_box() for name in (".ranking", ".cards"))
    assert ranking["y"] < cards["y"] and cards["y"] + cards["height"] < 800
    assert not page.locator(".scorecard").is_visible()
    page.click("nav >> text=Scorecard")
    assert page.locator(".scorecard").is_visible()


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
