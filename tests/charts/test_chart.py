"""Lines as they are drawn, and charts as files."""

import math
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from branchwork.charts import Line, line_chart
from branchwork.charts.files import save_figure


def test_a_value_that_is_not_finite_leaves_a_gap():
    line = Line("loss", 0, [(0, 0), (1, 1), (2, None), (3, math.nan), (4, 2)])
    assert list(line_chart("", "", [line]).outlines(line)) == [
        "4.00,96.00 27.00,50.00",
        "96.00,4.00 96.00,4.00",
    ]


def test_a_long_line_is_thinned_and_keeps_its_ends_and_spikes():
    line = Line("loss", 0, [(n, {7777: 1, 12_345: -1}.get(n, 0)) for n in range(20_001)])
    (outline,) = line_chart("", "", [line]).outlines(line)
    points = outline.split()
    assert len(points) <= 402
    assert (points[0], points[-1]) == ("4.00,50.00", "96.00,50.00")
    assert {point.split(",")[1] for point in points} == {"4.00", "50.00", "96.00"}


def test_axes_span_the_bands_and_a_log_axis_needs_positive_values():
    chart = line_chart("x", "y", [Line("", 0, [(1, 5), (100, 5)], [(1, 0, 10)])], log_x=True, log_y=True)
    assert (chart.x.title, chart.y.title) == ("x (log scale)", "y")
    assert (chart.y.place(0), chart.y.place(10)) == (4, 96)


def test_a_figure_holds_names_as_text_and_its_png_holds_the_line(tmp_path):
    chart = line_chart("x", "y", [Line("<b>$a$\x1b", 0, [(0, 0), (1, 1)])], title="f1 & f2")
    for name in ("figure.svg", "figure.png"):
        save_figure(tmp_path / name, [chart])
    assert {"<b>$a$\\x1b", "f1 & f2"} <= set(ElementTree.parse(tmp_path / "figure.svg").getroot().itertext())
    pixels = np.asarray(Image.open(tmp_path / "figure.png").convert("RGB"))
    rows, columns = np.nonzero((pixels[:, :900] == (0x2B, 0x6C, 0xD4)).all(axis=2))
    assert np.ptp(columns) > 700
    assert np.corrcoef(rows, columns)[0, 1] < -0.99
