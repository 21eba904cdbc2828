"""The kinds of figure that the analyses share. tests/report/test_browser.py checks that no label covers another."""

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import Ellipse

from fedaudit.plots.charts import style, to_svg
from fedaudit.plots.legend import Key
from fedaudit.plots.matrices import Cell, matrix_figure
from fedaudit.plots.planes import Labeller, add_ellipse, add_histogram, add_plane
from fedaudit.plots.rows import Mark, Panel, Row, row_figure
from fedaudit.plots.sheet import Sheet
from fedaudit.plots.text import shortened, text_width
from fedaudit.plots.theme import BLUE, ORANGE
from fedaudit.plots.ticks import in_percent


@pytest.fixture(autouse=True)
def house_style():
    with style():
        yield


def plane(extent=((0, 0), (1, 1))):
    return add_plane(Sheet("", 200), (0, 0), (300, 200), title="", axis_names=("x", "y"), extent=np.array(extent))


@pytest.mark.parametrize("middle", ["W" * 80, "i" * 200, "北" * 40])
def test_a_long_name_keeps_its_ends_and_fills_its_room(middle):
    short = shortened(f"AB{middle}YZ", room=100)
    assert short.startswith("AB") and short.endswith("YZ") and "…" in short
    assert 75 < text_width(short) <= 100


def test_the_estimated_width_is_what_matplotlib_measures():
    text = Sheet("", 50).figure.text(0, 0, "alff, after combat: 12.5 %", fontsize=100)
    assert text_width(text.get_text(), size=100) == pytest.approx(text.get_window_extent().width, rel=0.02)


def test_a_shortened_label_is_whole_in_its_tooltip():
    name = "University hospital " * 5 + "2"
    svg = to_svg(row_figure("", [Panel("n", {Row(name): Mark(1, "1")})]), "")
    assert f"<title>{name}</title>" in svg and "…" in svg


def test_a_label_that_starts_with_an_underscore_is_in_the_legend():
    (legend,) = Sheet("", 50, [Key("_pilot", marker="o"), Key("main")]).figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["_pilot", "main"]


def test_each_mark_is_at_its_value_beside_its_label():
    marks = {
        Row("lda", "raw"): Mark(0.2, "a", low=0.1, high=0.4),
        Row("lda", "harmonized"): Mark(0.5, "b", baseline=0.6),
        Row("qda", "raw"): Mark(0.9, "c", colour=ORANGE),
    }
    figure = row_figure("", [Panel("accuracy", marks, limits=(0, 1), tick_label=in_percent)])
    (axes,) = figure.axes
    _guides, dots, intervals, diamonds = axes.collections
    x, y = dots.get_offsets().T
    assert x.tolist() == [0.2, 0.5, 0.9]
    assert [to_hex(colour) for colour in dots.get_facecolors()] == [BLUE, BLUE, ORANGE]
    assert [line.tolist() for line in intervals.get_segments() if len(line)] == [[[0.1, y[0]], [0.4, y[0]]]]
    assert diamonds.get_offsets().compressed().tolist() == [0.6, y[1]]
    assert axes.get_xticklabels()[-1].get_text() == "100%"
    beside = []
    for _, height in axes.transData.transform(dots.get_offsets()):
        beside.append([text.get_text() for text in figure.texts if text.get_window_extent().containsy(height)])
    assert beside == [["lda", "a"], ["lda", "b"], ["qda", "c"]]
    assert y[0] < y[2] < y[1]


def test_many_panels_continue_in_bands_and_empty_ones_are_left_out():
    panels = [Panel(str(number), {Row("site"): Mark(-number, "")}, "bars") for number in range(12)]
    figure = row_figure("", [*panels, Panel("empty", {})])
    boxes = [axes.get_position() for axes in figure.axes]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 12
    assert [text.get_text() for text in figure.texts].count("site") == 3
    low, high = figure.axes[-1].get_xlim()
    assert low < -11 and high > 0


@pytest.mark.parametrize(("n_classes", "written"), [(3, [(2.5, 0.5)]), (50, [])])
def test_a_cell_is_in_its_row_and_column_and_has_its_text_if_there_is_room(n_classes, written):
    (axes,) = matrix_figure("", ["class"] * n_classes, {"lda": {(0, 2): Cell(1, "many")}}).axes
    (square,) = axes.collections[0].get_paths()
    assert square.get_extents().bounds == (2, 0, 1, 1) and axes.yaxis_inverted()
    assert [text.get_position() for text in axes.texts if text.get_text() == "many"] == written


def test_an_ellipse_is_one_standard_deviation_from_its_centre():
    axes = plane()
    covariance = np.array([[4, -1.5], [-1.5, 1]])
    add_ellipse(axes, (1, 2), covariance)
    (ellipse,) = axes.findobj(Ellipse)
    angles = np.linspace(0, 6, 7)
    offsets = ellipse.get_patch_transform().transform(np.c_[np.cos(angles), np.sin(angles)]) - (1, 2)
    assert np.diag(offsets @ np.linalg.inv(covariance) @ offsets.T) == pytest.approx(1)


def test_a_label_moves_aside_or_is_left_out():
    axes = plane()
    labeller = Labeller(axes)
    labeller.keep_clear((0.5, 0.5))
    for text in ("below", "above", "no room"):
        labeller.write((0.5, 0.5), text, shifts=(0, -12, 12))
    below, above = axes.texts
    assert below.get_position()[1] < 0.5 < above.get_position()[1]
    assert (below.get_text(), above.get_text()) == ("below", "above")


def test_a_histogram_of_equal_values_counts_them_all():
    sheet = Sheet("", 150)
    add_histogram(sheet, (0, 0), (300, 150), np.ones(7), title="δ", unit="", reference=1)
    (axes,) = sheet.figure.axes
    assert axes.patches[0].get_data().values.sum() == 7
    assert axes.get_xlim()[0] < 1 < axes.get_xlim()[1]
