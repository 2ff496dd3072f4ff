"""Sifter playbooks: validating nested documents, reshaping a table, and folding rows with Python."""

import gzip
import itertools
import json
import random
from pathlib import Path

from bench.harness import Workload, api, headrace, peer

SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "Case",
    "type": "object",
    "required": ["id", "submitter_id", "project_id"],
    "properties": {
        "id": {"type": "string"},
        "submitter_id": {"type": "string", "pattern": "^[A-Z]+-[0-9]+$"},
        "project_id": {"type": "string"},
        "type": {"enum": ["case"]},
        "comment": {"type": "string"},
        "demographic": {
            "type": ["object", "null"],
            "properties": {
                "sex": {"enum": ["female", "male", "unknown"]},
                "age": {"type": ["integer", "null"], "minimum": 0},
            },
        },
        "samples": {"type": "array", "items": {"$ref": "#/$defs/sample"}},
        "projects": {"type": "array", "items": {"type": "object", "properties": {"id": {"type": "string"}}}},
    },
    "$defs": {
        "sample": {
            "type": "object",
            "required": ["id"],
            "properties": {"id": {"type": "string"}, "tissue": {"type": "string"}, "weight": {"type": "number"}},
        }
    },
}

CASES = """
name: cases
config: {cases: cases.ndjson, schema: case.json}
inputs:
  raw: {jsonLoad: {input: "{{config.cases}}"}}
pipelines:
  clean:
    - from: raw
    - project:
        mapping:
          project_id: "{{row.project.project_id}}"
          submitter_id: "{{row.project.program}}-{{row.number}}"
          projects: [{id: "project/{{row.project.project_id}}"}]
          type: case
    - objectValidate: {schema: "{{config.schema}}", title: Case}
    - emit: {name: case}
"""

TABLE = """
params:
  zips: {type: file, default: zips.csv}
  states: {type: file, default: states.tsv}
inputs:
  zips: {table: {path: "{{params.zips}}", sep: ","}}
pipelines:
  places:
    - from: zips
    - project: {mapping: {id: "FIPS:{{row.STCOUNTYFP}}/{{row.ZIP}}"}}
    - filter: {field: CLASSFP, check: not, match: H6}
    - lookup:
        tsv: {input: "{{params.states}}", key: code}
        lookup: "{{row.STATE}}"
        copy: {state: name}
outputs:
  places: {table: {from: places, path: places.tsv, columns: [id, COUNTYNAME, state]}}
"""

COUNTIES = """
name: zips
config: {zips: zips.csv, schema: county.json}
inputs:
  zips: {tableLoad: {input: "{{config.zips}}", sep: ","}}
pipelines:
  counties:
    - from: zips
    - reduce:
        field: STCOUNTYFP
        method: merge
        python: |
          def merge(x, y):
            a = x.get('zipcodes', []) + [x['ZIP']]
            b = y.get('zipcodes', []) + [y['ZIP']]
            x['zipcodes'] = a + b
            return x
    - project:
        mapping:
          id: "FIPS:{{row.STCOUNTYFP}}"
          province_state: "{{row.STATE}}"
          summary_locations: "{{row.STCOUNTYFP}}"
          county: "{{row.COUNTYNAME}}"
          submitter_id: "{{row.STCOUNTYFP}}"
          type: summary_location
          projects: []
    - objectCreate: {class: county}
outputs:
  pairs: {tableWrite: {from: zips, output: zip2fips, columns: [ZIP, STCOUNTYFP]}}
"""
COUNTY = {
    "id": "county",
    "required": ["submitter_id", "type", "projects"],
    "properties": {name: {} for name in ["id", "submitter_id", "type", "projects", "province_state", "county"]},
}


def generate_cases(folder: Path, rows: int, variant: int) -> None:
    """One case in a hundred is invalid. Variant 1 has longer lists, escapes, accents, and ten times the rejects."""
    import orjson

    draw = random.Random(variant)
    notes = ["Seen at follow-up; no change.", "Referred by the regional clinic for a second opinion."]
    notes += ['Said "better" at Tōhoku,\nafter 2 weeks.', "Dose 5 mg/kg \\ day"] * variant
    with (folder / "cases.ndjson").open("wb") as file:
        for n in range(rows):
            program = draw.choice(["TCGA", "TARGET", "CPTAC"])
            age = -1 if draw.random() < (0.1 if variant else 0.01) else draw.choice([None, 34, 51, 67, 80])
            sample = {"tissue": draw.choice(["tumour", "normal"]), "state": "released"}
            case = {
                "id": f"{draw.getrandbits(128):032x}",
                "number": n,
                "project": {"project_id": f"{program}-{n % 40}", "program": program, "released": True},
                "demographic": {"sex": draw.choice(["female", "male"]), "age": age, "updated": "2024-05-01"},
                "samples": [
                    {"id": f"S{n}-{k}", **sample, "weight": draw.randrange(1, 5000) + draw.choice([0.25, 0.5])}
                    for k in range(draw.randrange(8 if variant else 4))
                ],
                **({"comment": draw.choice(notes)} if n % 3 else {"legacy": {"batch": n % 97, "flags": [1, 2]}}),
            }
            file.write(orjson.dumps(case, option=orjson.OPT_APPEND_NEWLINE))
    (folder / "case.json").write_text(json.dumps(SCHEMA))
    (folder / "cases.yaml").write_text(CASES)


def generate_zips(folder: Path, rows: int, variant: int) -> None:
    """A county has 16 rows, side by side. In variant 1 it has about 50, scattered, and some states are unknown."""
    import numpy as np
    import polars as pl

    draw = np.random.default_rng(variant)
    county = draw.integers(0, rows // 50 + 1, rows) if variant else np.arange(rows) // 16
    pl.DataFrame({"zip": draw.integers(0, 100_000, rows), "county": county}).select(
        ZIP=pl.col("zip").cast(pl.String).str.zfill(5),
        COUNTYNAME=pl.format("Number {} County", "county"),
        STATE=pl.format("S{}", pl.col("county") % (60 if variant else 50)),
        STCOUNTYFP=pl.col("county").cast(pl.String).str.zfill(7),
        CLASSFP=pl.format("H{}", pl.col("county") % 7),
    ).write_csv(folder / "zips.csv")
    (folder / "states.tsv").write_text("code\tname\n" + "".join(f"S{n}\tState of {n}\n" for n in range(50)))
    (folder / "county.json").write_text(json.dumps(COUNTY))
    (folder / "table.yaml").write_text(TABLE)
    (folder / "counties.yaml").write_text(COUNTIES)


def same_lines(first: Path, second: Path) -> None:
    """The same files, with the same lines in the same order. Rejected rows are ours alone."""
    names = [sorted(file.name for file in folder.iterdir() if file.is_file()) for folder in (first, second)]
    assert names[0] == names[1] != [], names
    for name in names[0]:
        opened = gzip.open if name.endswith(".gz") else open
        with opened(first / name, "rb") as ours, opened(second / name, "rb") as theirs:
            for a, b in itertools.zip_longest(ours, theirs):
                assert a == b, (name, a, b)


def _ours(playbook: str) -> dict[str, list[str]]:
    return {"headrace": headrace("run", playbook), "api": api(playbook)}


_CASE_PEERS = {"orjson": peer("playbooks_cases.py", "tuned"), "json": peer("playbooks_cases.py", "plain")}
_ZIPS = {"small": 50_000, "usual": 5_000_000, "large": 50_000_000}

WORKLOADS = [
    Workload(
        "validate",
        {"small": 4000, "usual": 400_000, "large": 4_000_000},
        generate_cases,
        _ours("cases.yaml") | _CASE_PEERS,
        same_lines,
    ),
    Workload(
        "table-playbook",
        _ZIPS,
        generate_zips,
        _ours("table.yaml") | {"polars": peer("playbooks_table.py")},
        same_lines,
        data="zips",
    ),
    Workload(
        "fold-playbook",
        _ZIPS,
        generate_zips,
        _ours("counties.yaml") | {"python": peer("playbooks_counties.py")},
        same_lines,
        data="zips",
    ),
]
