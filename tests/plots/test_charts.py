"""Any matplotlib figure, as a plug-in would make it, on its way into a page."""

import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.figure import Figure

from fedaudit.plots.charts import style, to_svg
from fedaudit.plots.svg import tooltip

SVG = "{http://www.w3.org/2000/svg}"


def bar_chart(name="Oslo", stamp=""):
    with style():
        figure = Figure()
        axes = figure.add_subplot(title=f"People in {name}")
        axes.barh([name, "Lima"], [3, 5])
        axes.plot([2], [0], "o")
        return to_svg(figure, stamp)


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]


@pytest.mark.parametrize("name", ["$x^2$", r"$\broken{$", "</svg><script>--></script>", "北京", "مريض", "a & 'b'"])
def test_a_name_stays_text_and_draws_without_warnings(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        svg = bar_chart(name)
    assert name in texts(svg)
    assert ElementTree.fromstring(svg).get("aria-label") == f"People in {name}"
    assert "<script" not in svg


def test_control_characters_are_replaced():
    assert "a\ufffd[2J\ufffd" in texts(bar_chart("a\x1b[2J\u202e"))


def test_the_stamp_gets_room_of_its_own_and_is_wrapped():
    stamp = "All figures are noised. " * 10
    plain = ElementTree.fromstring(bar_chart())
    stamped = ElementTree.fromstring(bar_chart(stamp=stamp))
    lines = stamped.findall(f"{SVG}text")
    assert len(lines) == 2
    assert " ".join(line.text for line in lines) == stamp.strip()
    for line in lines:
        assert float(plain.get("viewBox").split()[3]) < float(line.get("y")) < float(stamped.get("viewBox").split()[3])


def test_two_figures_share_no_id_and_no_style():
    first = bar_chart("Oslo")
    second = bar_chart("Rome")
    ids = [set(re.findall(r' id="([^"]+)"', svg)) for svg in (first, second)]
    assert ids[0] and not ids[0] & ids[1]
    assert set(re.findall(r'(?:href="|url\()#([^")]+)', first)) == ids[0]
    assert "<style" not in first


def test_links_become_tooltips_or_nothing():
    with style():
        figure = Figure()
        dots = figure.add_subplot().scatter([1, 2], [1, 2])
        dots.set_urls([tooltip("<b> 100% #1"), "https://example.invalid/"])
        svg = to_svg(figure, "")
    assert [title.text for title in ElementTree.fromstring(svg).iter(f"{SVG}title")] == ["<b> 100% #1"]
    assert "<a " not in svg and "example.invalid" not in svg


def test_a_logarithmic_axis_has_numbers_and_no_formulas():
    with style():
        figure = Figure()
        figure.add_subplot().loglog([0.01, 100], [2, 7])
        labels = texts(to_svg(figure, ""))
    assert {"0.01", "100", "3"} <= set(labels)
    assert not [label for label in labels if "$" in label]


def test_a_formula_can_be_asked_for():
    with style():
        figure = Figure()
        figure.text(0.5, 0.5, "$x^2$", parse_math=True)
        (formula,) = ElementTree.fromstring(to_svg(figure, "")).iter(f"{SVG}text")
    assert "".join(formula.itertext()) == "x2"


def test_the_users_settings_neither_matter_nor_change():
    expected = bar_chart()
    with matplotlib.rc_context({"font.size": 30, "svg.fonttype": "path", "axes.facecolor": "black"}):
        before = matplotlib.rcParams.copy()
        assert bar_chart() == expected
        assert matplotlib.rcParams.copy() == before


def test_threads_draw_the_same_bytes():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(bar_chart, ["$a$"] * 8)) == {bar_chart("$a$")}


def test_naming_a_chart_does_not_import_matplotlib():
    script = "import sys, fedaudit.plots.charts, fedaudit.report.site; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
