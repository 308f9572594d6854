"""Lines and areas."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import groupby

from pressrun.definition.layout.model import Chart, ChartKind
from pressrun_renderer.pdf.chart.bars import Plot
from pressrun_renderer.pdf.chart.data import ChartData
from pressrun_renderer.pdf.chart.labels import Label, label_marks, uncrowded
from pressrun_renderer.pdf.chart.scale import stacks
from pressrun_renderer.pdf.colors import INK, WHITE
from pressrun_renderer.pdf.marks import Mark, Shape, dot
from pressrun_renderer.pdf.typeface import Style

_DOTS_FROM_BAND = 14
"""Points are marked when they are at least this far apart."""


def line_marks(
    chart: Chart, data: ChartData, plot: Plot, style: Style, bounds: tuple[float, float, float]
) -> list[Mark]:
    """`bounds` are the left, right and bottom edges that values must stay within."""
    fills: list[Mark] = []
    strokes: list[Mark] = []
    markers: list[Mark] = []
    labels: list[Label] = []
    for series, spans in zip(data.series, stacks(data, chart.stacked), strict=True):
        points = [
            span and (x, plot.along(span[0]), plot.along(span[1]))
            for x, span in zip(plot.centers, spans, strict=True)
        ]
        stretches = [
            [point for point in stretch if point]
            for present, stretch in groupby(points, bool)
            if present
        ]
        tops = [[(x, y) for x, _, y in stretch] for stretch in stretches]
        if chart.kind is ChartKind.AREA:
            floors = [[(x, y) for x, y, _ in reversed(stretch)] for stretch in stretches]
            outlines = [top + floor for top, floor in zip(tops, floors, strict=True)]
            opacity = 0.75 if chart.stacked else 0.2
            fills.append(Shape(outlines, fill=series.color, opacity=opacity))
        weight = 1.6 if plot.band > 2 else 0.8
        strokes.append(Shape(tops, stroke=series.color, weight=weight))
        has_dots = plot.band >= _DOTS_FROM_BAND and chart.kind is ChartKind.LINE
        dots = [dot(*point, 2.4) for top in tops if has_dots or len(top) == 1 for point in top]
        markers.append(Shape(dots, fill=series.color, stroke=WHITE, weight=0.7))
        if chart.values:
            heights = [point and point[2] for point in points]
            labels += _values(data, series.values, heights, plot, style.colored(INK), bounds)
    # The first series is the one that matters most, so it lies on top.
    return [*fills[::-1], *strokes[::-1], *markers[::-1], *label_marks(uncrowded(labels))]


def _values(
    data: ChartData,
    values: Sequence[Decimal | None],
    heights: Sequence[float | None],
    plot: Plot,
    style: Style,
    bounds: tuple[float, float, float],
) -> list[Label]:
    left, right, bottom = bounds
    labels = []
    for index, (x, y, text) in enumerate(
        zip(plot.centers, heights, data.texts(values), strict=True)
    ):
        half = style.width(text) / 2
        if y is None or 2 * half > right - left:
            continue
        around = [h for h in heights[max(0, index - 1) : index + 2] if h is not None]
        # In a dip, the space above the point is where the line runs.
        in_dip = y > sum(around) / len(around) and y + style.size * 1.7 < bottom
        y += style.size * (1.1 if in_dip else -1.1)
        labels.append(Label(min(max(x, left + half), right - half), y, text, style))
    return labels
