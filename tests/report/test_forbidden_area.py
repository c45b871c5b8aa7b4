"""No line is drawn inside a picture's forbidden area unless the result refutes the claim."""

import numpy as np
import pytest
from msgspec.structs import replace

from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP, RenyiDP
from dpaudit.report.pictures import canvas, guarantees, trade_off


@pytest.fixture
def find_forbidden_lines(monkeypatch):
    """A function that returns the labels of a result's lines that enter a forbidden area."""
    figures = []
    for module in (canvas, guarantees):
        monkeypatch.setattr(module, "render_png", lambda figure, *_: figures.append(figure))

    def is_inside(area, line):
        points = line.get_xydata()
        points = points[np.isfinite(points).all(axis=1) & (points > 0).all(axis=1)]
        # A point on the edge is allowed, so it counts only if it stays inside after either shift.
        containment = (area.contains_points(points * [1, factor]) for factor in (0.999, 1.001))
        return np.logical_and(*containment).any()

    def find_lines(result):
        guarantees.draw_delta_curve(result)
        trade_off.draw_trade_off(result, result.witness)
        return [
            line.get_label()
            for (axes,) in (figure.axes for figure in figures)
            for line in axes.lines
            if "claim" not in line.get_label()
            and is_inside(axes.collections[0].get_paths()[0], line)
        ]

    return find_lines


CLAIMS = [PureDP(0.5), ApproxDP(0.5, 1e-3), GaussianDP(0.3), ZCDP(0.02), RenyiDP(2, 0.1)]


@pytest.mark.parametrize("claim", CLAIMS, ids=repr)
def test_counts_that_exceed_the_bounds_are_not_drawn(factory, find_forbidden_lines, claim):
    original = factory.make_laplace_result(claim).witness
    reduced_bounds = {f"{name}_lower": claimed / 2 for name, claimed in claim.claimed.items()}
    witness = replace(original, violated=False, **reduced_bounds)
    assert not find_forbidden_lines(factory.make_result(claim, witness))


@pytest.mark.parametrize("claim", CLAIMS, ids=repr)
def test_violation_is_drawn_inside_the_forbidden_area(factory, find_forbidden_lines, claim):
    assert {"lower bound on δ", "bound from the witness"} <= set(
        find_forbidden_lines(factory.make_laplace_result(claim))
    )


@pytest.mark.parametrize(
    ("claim", "counts"),
    [(PureDP(1), (9999, 6000)), (PureDP(0.95), (5000, 1839)), (GaussianDP(0.86), (5000, 1839))],
    ids=["only the complement refutes", "pure, by chance", "Gaussian, by chance"],
)
def test_witness_without_a_violation_stays_outside(factory, find_forbidden_lines, claim, counts):
    result = factory.make_result(claim, factory.make_witness(claim, *counts))
    assert not result.violated and not find_forbidden_lines(result)
