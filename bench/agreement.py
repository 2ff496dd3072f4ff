"""Checking that two contenders wrote the same tables."""

from pathlib import Path


def same_csv(ours: Path, theirs: Path, *, ordered: bool = False, tolerance: float = 1e-9) -> None:
    """Every CSV file in the two folders holds the same rows. Unless `ordered`, their order may differ."""
    import polars as pl
    from polars.testing import assert_frame_equal

    names = sorted(path.name for path in ours.glob("*.csv"))
    assert names and names == sorted(path.name for path in theirs.glob("*.csv"))
    for name in names:
        first = pl.scan_csv(ours / name, infer_schema_length=10_000)
        second = pl.scan_csv(theirs / name, schema=first.collect_schema())
        if not ordered:
            first, second = map(_summary, (first, second))
        assert_frame_equal(first.collect(), second.collect(), rel_tol=tolerance)


def _summary(frame):
    """Rows in up to 4,096 buckets by their exact columns, with each bucket's count, hash and float sums."""
    import polars as pl
    import polars.selectors as cs

    exact = pl.struct(pl.lit(0).alias("#"), ~cs.float()).hash()
    columns = [pl.len().alias("#rows"), exact.sum().alias("#hash"), cs.float().sum()]
    return frame.group_by((exact % 4096).alias("#bucket")).agg(columns).sort("#bucket")
