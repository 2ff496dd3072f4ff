"""A playbook's `config` and `params`, which are one set of names."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from headrace.dialects import Request, Written
from headrace.dialects.sifter.options import Options, mapping_of, text_of
from headrace.files import read_source
from headrace.plan.diagnostics import Code, Diagnostic, did_you_mean, error, listing, warning
from headrace.plan.spans import Span
from headrace.yaml_files import parse_yaml


class _Variable(NamedTuple):
    value: str | None
    is_path: bool | None  # None where its use decides
    folder: Path  # what it starts from, as a path
    span: Span | None


class Variables:
    def __init__(self, root: Options, base: Path, request: Request, report: list[Diagnostic]) -> None:
        self.known: dict[str, _Variable] = {}
        required = []
        for block in ("config", "params"):
            for name, node in root.mapping(block).items():
                is_path, default = None, node if node.value is not None else None
                if isinstance(node.value, dict):
                    declared = Options(node, name, ["type", "default", "description"])
                    is_path = declared.text("type", "").lower() in ("file", "path", "dir")
                    default = declared.nodes.get("default")
                    required.append(name)
                value = None if default is None or default.value is None else text_of(default, f"the value of `{name}`")
                self.known[name] = _Variable(value, is_path, base, node.key)
        for name, value in self._given(request).items():
            if name in self.known:
                self.known[name] = self.known[name]._replace(value=value, folder=Path())
            else:
                message = f"the playbook has no variable `{name}`, so its value is ignored"
                report.append(warning(Code.PARAMETER, message, help=did_you_mean(name, self.known)))
        for name in required:
            self.text(name, self.known[name].span)

    def _given(self, request: Request) -> dict[str, str]:
        given = {}
        if request.parameters_file:
            nodes = mapping_of(parse_yaml(read_source(request.parameters_file)), "a file of parameters")
            given = {name: text_of(node, f"the value of `{name}`") for name, node in nodes.items()}
        another = re.compile(f",({'|'.join(map(re.escape, self.known)) or '(?!)'})=")
        for name, value in request.parameters.items():
            parts = [name, *another.split(value.text)] if isinstance(value, Written) else [name, _text(value)]
            given |= dict(zip(parts[::2], parts[1::2], strict=True))
        return given

    def text(self, name: str, at: Span | None, as_path: bool = False) -> str:
        """A variable's value. A path is absolute."""
        variable = self.known.get(name)
        if variable is None:
            causes = [f"the variables are {listing(self.known)}"] if self.known else []
            hint = did_you_mean(name, self.known) or "declare it under `params`"
            raise error(Code.PARAMETER, f"there is no variable `{name}`", at, causes=causes, help=hint)
        if variable.value is None:
            raise error(
                Code.PARAMETER, f"the variable `{name}` has no value", at, help=f"give it one with `-p {name}=VALUE`"
            )
        is_path = as_path if variable.is_path is None else variable.is_path
        return (
            os.path.abspath(variable.folder / variable.value)
            if is_path and "://" not in variable.value
            else variable.value
        )

    def looks_like_a_path(self, name: str) -> bool:
        variable = self.known.get(name)
        return bool(
            variable and variable.value and ("/" in variable.value or os.path.exists(variable.folder / variable.value))
        )


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
