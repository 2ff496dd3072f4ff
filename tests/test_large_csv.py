"""A large file with no quotes takes a quicker path. Whatever turns up late in it must be read as in a small file."""

from pathlib import Path

import pytest

import headrace as hr

ROWS = 500_000
BULK = b"id,part,n\n" + b"123456789,valve,1\n" * ROWS


def last_rows(tail, options="{}", **run):
    Path("a.csv").write_bytes(BULK + tail)
    text = f"input('a.csv', options: {options}) -> filter(id != '123456789' and $k > 0) -> select({{part, int(n)}}) -> save('r.parquet')"
    pipeline = hr.pipeline(text)
    done = pipeline.sweep({"k": [1, 2]}, output="s").runs[1].run if run else pipeline.run({"k": 1})
    return done.inputs[0]["rows"] - ROWS, done.outputs["r"].to_polars().rows()


@pytest.mark.parametrize("run", [{}, {"swept": True}])
@pytest.mark.parametrize(
    ("tail", "options", "rows"),
    [
        (b"\n,,\n  \n1,tee,2\r\n2,cap", "{}", [("tee", 2), ("cap", None)]),
        (b'1,"a,\nb",2\n2,6" pipe,3\n', "{}", [("a,\nb", 2), ('6" pipe', 3)]),
        ("1,crème brûlée,2\n".encode("cp1252"), "{}", [("crème brûlée", 2)]),
        (b"1,tee,2,\n", "{}", [("tee", 2)]),
        (b"\n,,\n", "{keep-empty-rows: true}", [("", None)]),
    ],
)
def test_late_surprises(folder, tail, options, rows, run):
    assert last_rows(tail, options, **run) == (len(rows), rows)


@pytest.mark.parametrize(
    ("tail", "message"),
    [(b"\n1,tee,2,3\n", ": error.E0402.: this row has 4 cells"), (b"\n1,tee,two\n", ":7: error.E0402.: 'two'")],
)
def test_late_faults_name_their_line(folder, tail, message):
    with pytest.raises(hr.HeadraceError, match=f"a.csv:{ROWS + 3}{message}"):
        last_rows(tail)
