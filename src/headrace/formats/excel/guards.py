"""Refusing a workbook that would take all the memory, before the library that loads it whole is called."""

import re
import zipfile
from typing import BinaryIO

from headrace.formats.compression import refuse_expansion
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Place

MAX_CELLS = 200_000_000  # in the rectangle around a sheet's filled cells, all of which is allocated
_DIMENSION = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')


def refuse_if_huge(file: BinaryIO, name: str, size: int) -> None:
    archive = zipfile.ZipFile(file)
    refuse_expansion(name, size, sum(member.file_size for member in archive.infolist()))
    for member in archive.namelist():
        if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            continue
        with archive.open(member) as sheet:
            text = sheet.read(1 << 12)
            declared = _DIMENSION.search(text)
            if declared and _cells(*declared.groups()) <= MAX_CELLS:
                continue
            column, row = b"A", b"1"  # formatting counts in what is declared, so look at the cells themselves
            while text:
                for letters, digits in _FILLED.findall(text):
                    column, row = max(column, letters, key=_size), max(row, digits, key=_size)
                more = sheet.read(1 << 22)
                text = more and text[-256:] + more
        if _cells(column, row) > MAX_CELLS:
            message = f"a sheet's cells reach to {(column + row).decode()}, which spans over {MAX_CELLS:,}"
            raise error(Code.LIMIT, message, Place(name), help="delete any stray cell far from the table")


def _size(text: bytes) -> tuple[int, bytes]:
    return len(text), text


def _cells(column: bytes, row: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(column))) * int(row)
