"""RiskScape's pipeline tutorial, unchanged, and its closing exercises."""

import csv
import math
import shutil
import statistics
from collections import defaultdict
from pathlib import Path

import pytest


@pytest.fixture
def tutorial(shared, folder, cli):
    source = shared / "conformance" / "riskscape"
    for name in ("project.ini", "buildings.csv"):
        shutil.copyfile(source / name, name)

    def run(number, change=lambda text: text):
        (path,) = source.glob(f"{number:02}-*.txt")
        Path("pipeline.txt").write_text(change(path.read_text()))
        return cli("model", "run", "tutorial")

    run.expected = source / "expected"
    return run


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def results(outcome):
    assert outcome.status == 0, outcome.stderr
    return {Path(line).name: Path(line) for line in outcome.stdout.splitlines()}


def floorspaces(key=lambda row: None):
    groups = defaultdict(list)
    for row in rows("buildings.csv"):
        if row["Use_Cat"] != "Outbuilding":
            groups[key(row)].append(int(row["storeys"]) * float(row["area"]))
    return groups


def same_table(path, expected):
    got, want = path.read_text().splitlines(), expected.read_text().splitlines()
    return got[0] == want[0] and sorted(got) == sorted(want)


def test_input_alone_copies_the_file_to_a_timestamped_folder(tutorial):
    path = results(tutorial(1))["input.csv"]
    assert path.read_bytes() == Path("buildings.csv").read_bytes()
    assert path.match("output/tutorial/????-??-??T??_??_??/input.csv")


@pytest.mark.parametrize(
    ("number", "name", "header"),
    [
        (2, "filter.csv", "ID,Cons_Frame,Use_Cat,area,storeys,REGION"),
        (3, "select.csv", "ID,Use_Cat,construction,REGION"),
        (5, "select.csv", "Use_Cat,construction,REGION,floorspace"),
        (6, "calc_floorspace.csv", "Use_Cat,construction,REGION,floorspace"),
        (7, "select.csv", "Use_Cat,construction,REGION,floorspace,square_footage"),
    ],
)
def test_row_by_row_pipelines(tutorial, number, name, header):
    written = rows(results(tutorial(number))[name])
    expected = floorspaces()[None]
    assert (",".join(written[0]), len(written)) == (header, len(expected))
    if "floorspace" in header:
        assert [row["floorspace"] for row in written] == [repr(value) for value in expected]
    if "square_footage" in header:
        assert [int(row["square_footage"]) for row in written] == [
            math.floor(value * 10.76 + 0.5) for value in expected
        ]


def test_the_type_error_has_the_tutorials_messages(tutorial):
    outcome = tutorial(4)
    assert outcome.status == 1
    assert outcome.stderr.startswith((tutorial.expected / "04-type-error.txt").read_text())
    assert "pipeline.txt:9:10: error[E0203]" in outcome.stderr
    assert not Path("output").exists()


@pytest.mark.parametrize(
    ("number", "name", "expected"),
    [
        (8, "group.csv", "08-group.csv"),
        (9, "group.csv", "09-group-by-region.csv"),
        (10, "aggregated-results.csv", "09-group-by-region.csv"),
        (11, "aggregated-results.csv", "09-group-by-region.csv"),
    ],
)
def test_printed_tables(tutorial, number, name, expected):
    assert same_table(results(tutorial(number))[name], tutorial.expected / expected)


def test_the_fork_saves_the_raw_rows_too(tutorial):
    assert [float(row["floorspace"]) for row in rows(results(tutorial(11))["raw_floorspace.csv"])] == floorspaces()[
        None
    ]


def test_exercises_sort_mean_and_filter(tutorial):
    def change(text):
        text = text.replace("save('agg", "filter(Region != '') -> sort(Region) -> save('agg")
        return text.replace("count(*) as Num_buildings", "mean(floorspace) as average")

    written = rows(results(tutorial(11, change))["aggregated-results.csv"])
    expected = {
        k: statistics.fmean(v) for k, v in floorspaces(lambda r: (r["REGION"], r["Cons_Frame"])).items() if k[0]
    }
    assert [row["Region"] for row in written] == sorted(region for region, _ in expected)
    assert {(row["Region"], row["Building type"]): float(row["average"]) for row in written} == pytest.approx(expected)


def test_exercises_that_fork(tutorial):
    more = """
        calc_floorspace -> group({mean(floorspace) - median(floorspace) as gap}) -> save('gap')
        calc_floorspace -> filter(construction = 'Masonry') -> group(by: REGION, select: {REGION, max(floorspace)}) as top
    """
    written = results(tutorial(11, lambda text: text + more))
    everything = floorspaces()[None]
    assert float(rows(written["gap.csv"])[0]["gap"]) == pytest.approx(
        statistics.fmean(everything) - statistics.median(everything)
    )
    masonry = {
        k[0]: max(v) for k, v in floorspaces(lambda r: (r["REGION"], r["Cons_Frame"])).items() if k[1] == "Masonry"
    }
    assert {row["REGION"]: float(row["max_floorspace"]) for row in rows(written["top.csv"])} == masonry


def test_exercise_pipeline_evaluate(tutorial, cli):
    written = results(cli("pipeline", "evaluate", "input('buildings.csv', limit: 10)"))
    assert rows(written["input.csv"]) == rows("buildings.csv")[:10]
