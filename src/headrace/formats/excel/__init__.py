"""Excel workbooks."""

from headrace.formats import Format, declare
from headrace.formats.excel.reader import open_workbook, sheet_names
from headrace.formats.excel.writer import ExcelWriter

__all__ = ["open_workbook", "sheet_names"]

declare(Format("excel", (".xlsx", ".xlsm", ".xlsb", ".xls"), open_workbook, ExcelWriter))
