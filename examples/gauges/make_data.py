"""Writes the example's workbooks: made-up river levels, with a few of the faults that real ones have."""

import datetime
import math
from pathlib import Path

import xlsxwriter

GAUGES = {"north": {"Alder": 1.1, "Birch": 0.8}, "south": {"Heron": 1.6}}
START = datetime.datetime(2026, 6, 1)
FAULTS = {("Alder", 20): 19.4, ("Birch", 31): -9999, ("Heron", 7): -9999}

for region, gauges in GAUGES.items():
    with xlsxwriter.Workbook(Path(__file__).parent / "readings" / f"{region}.xlsx") as book:
        book.set_properties({"created": START})
        when = book.add_format({"num_format": "yyyy-mm-dd hh:mm"})
        sheet, row = book.add_worksheet("Levels"), 0
        sheet.write_row(0, 0, ["gauge", "time", "level_m"])
        for gauge, usual in gauges.items():
            for hour in range(48):
                row += 1
                level = round(usual * (1 + 1.4 * math.exp(-(((hour - 26) / 7) ** 2))), 2)
                sheet.write(row, 0, "heron?" if (gauge, hour) == ("Heron", 40) else gauge)
                sheet.write_datetime(row, 1, START + datetime.timedelta(hours=hour), when)
                sheet.write(row, 2, FAULTS.get((gauge, hour), level))
