"""Registers Gateway pipelines: XML, with expressions in `{{ }}`. `docs/registers.md` says how we read them.

A record is a row of its attributes, plus the struct `_metadata`.
"""

import os

from headrace.dialects import Program, Request


def claims(target: str) -> bool:
    return target.lower().endswith((".xml", ".cfg")) and os.path.isfile(target)


def load(request: Request) -> Program:
    from headrace.dialects.registers.program import load_program

    return load_program(request)
