"""The one way to chart. A `Chart` is data, drawn as SVG in a page or saved by `charts.files.save_figure`."""

from branchwork.charts.axes import Axis, Tick, categorical, linear, logarithmic, running_time
from branchwork.charts.chart import TONES, Bar, Chart, Dot, Line, Marker, line_chart, staircase

__all__ = [
    "TONES",
    "Axis",
    "Bar",
    "Chart",
    "Dot",
    "Line",
    "Marker",
    "Tick",
    "categorical",
    "line_chart",
    "linear",
    "logarithmic",
    "running_time",
    "staircase",
]
