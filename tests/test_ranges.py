"""A text file that is cut into parts gives the rows, ordinals and counts that it gives whole."""

import csv
import random

import polars as pl
import pytest

from headrace.formats.locations import open_table
from headrace.formats.tables import ORDINAL

CELLS = ["", "a", "é", 'say "so"', "one\ntwo", '"\n"', "x,y", "\n\n", "1,2\n3,4"]


def in_parts(table, count):
    parts = table.cut(count, lambda function, items: list(map(function, items)))
    return parts, pl.concat([part.scan(None) for part in parts or [table]]).collect()


@pytest.mark.parametrize("seed", range(30))
def test_csv_ranges_hold_every_row_once(folder, seed):
    draw = random.Random(seed)
    rows = [[str(n), *draw.choices(CELLS, k=2)] for n in range(draw.randint(3, 60))]
    encoding, line_end = draw.choice(["utf-8", "utf-8-sig", "cp1252"]), draw.choice(["\n", "\r\n"])
    with open("a.csv", "w", encoding=encoding, newline="") as file:
        csv.writer(file, lineterminator=line_end).writerows([["id", "b\nb", "c"], *rows])
    table = open_table("a.csv", folder, {"encoding": encoding} if encoding == "cp1252" else {})
    parts, found = in_parts(table, draw.choice([2, 3, 7, 500]))
    assert len(parts) > 1
    assert [list(row) for row in found.drop(ORDINAL).rows()] == rows
    assert found.equals(table.scan(None).collect())


@pytest.mark.parametrize(
    ("content", "is_cut"),
    [
        (b"\xef\xbb\xbfa,b\n1,2\n\n3,4\n5,6", True),
        (b"Survey of sites\n\na,b\n1,2\n3,4\n5,6\n", True),
        (b"a;b\n" + b"1;2\n" * 9 + "caf\xe9 cr\xe8me;\xe9t\xe9\n".encode("cp1252") * 9, True),
        (b"a,b\r1,2\r3,4\r", False),
        (b'a,b\n1,"x\ry"\n3,4\n', False),
        ("a,b\n1,2\n3,4\n".encode("utf-16"), False),
        (b"a,b\n", False),
    ],
)
def test_files_as_people_save_them(folder, content, is_cut):
    (folder / "a.csv").write_bytes(content)
    table = open_table("a.csv", folder, {})
    parts, found = in_parts(table, 4)
    assert bool(parts) == is_cut
    assert found.equals(table.scan(None).collect())
