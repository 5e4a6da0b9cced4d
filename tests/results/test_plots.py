import pytest
from matplotlib.figure import Figure

from hard_bench.results.estimates import NUMBER, Estimate
from hard_bench.results.plots import COLUMN_INCHES, Plot, draw, series_of

pytestmark = pytest.mark.filterwarnings("error:constrained_layout")


def drawn(monkeypatch, rows, splits):
    figures, save = [], Figure.savefig

    def saving(figure, *args, **options):
        figures.append(figure)
        save(figure, *args, **options)

    monkeypatch.setattr(Figure, "savefig", saving)
    points = [(at, Estimate(at, at - 1, at + 1, NUMBER)) for at in range(rows or 3)]
    series = {f"gradnorm_autofiltered{number}": points for number in range(splits)}
    across = "Accuracy from random minus from hard rows (points)"
    plot = Plot("SST-2, 3 shots", across, "Method", series, ["probe"] * rows)
    draw(plot, series_of([plot]))
    return figures[-1]


@pytest.mark.parametrize("rows", [0, 1])
def test_no_two_splits_share_a_colour(monkeypatch, rows):
    lines = drawn(monkeypatch, rows, 14).axes[0].lines
    assert len({line.get_color() for line in lines}) == 14


@pytest.mark.parametrize("rows", [0, 1, 6])
@pytest.mark.parametrize("splits", [1, 5, 14])
def test_a_legend_leaves_the_axes_their_room(monkeypatch, rows, splits):
    figure = drawn(monkeypatch, rows, splits)
    figure.set_dpi(720)  # At a screen's resolution, hinting makes text larger than in the files.
    (axes,), (legend,) = figure.axes, figure.legends
    assert figure.get_figwidth() == COLUMN_INCHES
    assert legend.get_window_extent().y1 <= axes.get_tightbbox().y0
    # A marker is 0.05 inches high.
    assert axes.bbox.height / figure.dpi >= (0.05 * rows * splits if rows else 1.5)
