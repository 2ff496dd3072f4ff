"""Sifter playbooks: one grammar for those with `config` and those with `params`."""

import os
import re

from headrace.dialects import Program, Request

_HEAD_BYTES = 1 << 20


def claims(target: str) -> bool:
    if target == "-":
        return True
    if not target.lower().endswith((".yaml", ".yml")) or not os.path.isfile(target):
        return False
    with open(target, "rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    signs = (
        rb"""(?:^|\r)(?:["']?pipelines["']?\s*:|class:\s*["']?(?:sifter|playbook)\b)|^\s+(?:-\s+)?(?:from|\w+Load):"""
    )
    return re.search(signs, head, re.MULTILINE | re.IGNORECASE) is not None


def load(request: Request) -> Program:
    from headrace.dialects.sifter.playbook import load_playbook

    return load_playbook(request)
