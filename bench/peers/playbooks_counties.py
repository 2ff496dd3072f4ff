"""The counties playbook as a plain Python script."""

import csv
import gzip
import json


def merge(x, y):
    a = x.get("zipcodes", []) + [x["ZIP"]]  # noqa: RUF005 - as the playbook has it
    b = y.get("zipcodes", []) + [y["ZIP"]]  # noqa: RUF005
    x["zipcodes"] = a + b
    return x


def main():
    counties = {}
    with open("zips.csv", newline="") as source, open("out/zip2fips", "w", newline="") as target:
        pairs = csv.writer(target, delimiter="\t", lineterminator="\n")
        pairs.writerow(["ZIP", "STCOUNTYFP"])
        for row in csv.DictReader(source):
            key = row["STCOUNTYFP"]
            pairs.writerow([row["ZIP"], key])
            counties[key] = merge(counties[key], row) if key in counties else row
    with gzip.open("out/zips.counties.county.json.gz", "wt", compresslevel=6) as target:
        for key, row in sorted(counties.items()):
            county = {
                "county": row["COUNTYNAME"],
                "id": f"FIPS:{key}",
                "projects": [],
                "province_state": row["STATE"],
                "submitter_id": key,
                "type": "summary_location",
            }
            target.write(json.dumps(county, separators=(",", ":")) + "\n")


main()
