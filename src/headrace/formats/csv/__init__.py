"""Delimited text."""

from headrace.formats import Format, declare
from headrace.formats.csv.reader import CsvTable
from headrace.formats.csv.writer import CsvWriter, TsvWriter

__all__ = ["CsvTable", "CsvWriter"]

declare(Format("csv", (".csv", ".txt"), CsvTable, CsvWriter, is_text=True))
declare(Format("tsv", (".tsv", ".tab"), CsvTable, TsvWriter, is_text=True))
