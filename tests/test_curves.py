import numpy as np
import pytest

import headrace as hr


def test_interpolation_and_areas_agree_with_numpy(folder):
    random = np.random.default_rng(7)
    rows = []
    for _ in range(300):
        xs = random.choice(np.arange(0, 10, 0.25), random.integers(1, 7), replace=False)
        a, b = random.choice(np.arange(-2, 12, 0.5), 2)
        points = [{"x": x, "y": y} for x, y in zip(xs, random.uniform(-5, 5, len(xs)), strict=True)]
        rows.append({"points": points, "a": a, "b": b, "n": int(random.integers(1, 40))})
    text = """input('rows') -> select({*, c: to_continuous_curve(points, p -> p.x, p -> p.y)})
              -> select({at: apply_continuous(c, a), area: trapz(c, a, b, n)}) -> save('r.parquet')"""
    got = hr.pipeline(text, inputs={"rows": rows}).run().outputs["r"].to_polars().rows()
    for row, result in zip(rows, got, strict=True):
        xs, ys = zip(*sorted((point["x"], point["y"]) for point in row["points"]), strict=True)
        grid = np.linspace(row["a"], row["b"], row["n"] + 1)
        assert result == pytest.approx(
            (np.interp(row["a"], xs, ys), np.trapezoid(np.interp(grid, xs, ys), grid)), abs=1e-9
        )
