"""EIWM, the XML that AVEVA's asset information systems import: a list of objects with characteristics."""

from headrace.formats import Format, declare
from headrace.formats.eiwm.reader import EiwmTable
from headrace.formats.eiwm.writer import EiwmWriter

declare(Format("eiwm", (".eiwm",), EiwmTable, EiwmWriter, is_text=True))
