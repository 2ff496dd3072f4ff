"""Every sheet of every workbook, tidied, merged by tag, and written as a CSV file for each sheet."""

import re
import sys
from pathlib import Path

import pandas as pd

parts = []
for path in sorted(Path("input").rglob("*.xls*")):
    sheets = pd.read_excel(path, sheet_name=None, dtype=str, keep_default_na=False, engine=sys.argv[1])
    for number, (name, sheet) in enumerate(sheets.items(), 1):
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(5), name)
        parts.append(sheet.assign(file=f"{padded}_{number}.csv"))
rows = pd.concat(parts, ignore_index=True)
rows = rows[rows["Tag Number"] != ""]
attributes = list(rows.columns.drop("file"))
rows["key"] = rows["Tag Number"].str.upper()
for name in attributes:
    rows[name] = rows[name].str.strip().str.replace(r"\s+", " ", regex=True)

merged = rows.drop_duplicates("key").set_index("key")
repeated = rows[rows.duplicated("key", keep=False)]
for name in attributes:
    values = repeated.loc[repeated[name] != "", ["key", name]].drop_duplicates()
    joined = (values[name].astype(object) + "; ").groupby(values["key"]).sum().str[:-2]
    merged.loc[joined.index, name] = joined

Path("out/output").mkdir()
for file, group in merged.sort_index().groupby("file"):
    group[attributes].to_csv(f"out/output/{file}", index=False, lineterminator="\r\n")
