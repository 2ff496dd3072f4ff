"""Pruning and validating documents, each by the quickest way that is sure of it."""

from typing import Any

import msgspec

from headrace.schemas.loading import Schema
from headrace.schemas.pruning import ENCODER, Pruner
from headrace.schemas.shortcut import proving_decoder


class Judge:
    def __init__(self, schema: Schema, pruner: Pruner | None, only_required: bool, formats: bool) -> None:
        self._arguments = schema, pruner, only_required, formats
        demanded = {"required": schema.followed(schema.root).get("required", [])}
        self._validator = (schema._replace(root=demanded) if only_required else schema).validator(formats)
        self._pruner = pruner
        self._prove = pruner and not (only_required or pruner.top_only) and proving_decoder(schema, pruner, formats)

    def __reduce__(self) -> tuple[Any, ...]:
        return Judge, self._arguments

    def judged(self, texts: list[bytes]) -> tuple[bytes, dict[int, str]]:
        """The pruned documents, one on a line, and why each invalid one is so, by its position."""
        if self._pruner is None:
            return b"", self._reasons(texts)
        if not (prove := self._prove):
            lines = self._pruner.lines(texts)
            return lines, self._reasons(lines.splitlines())
        documents: list[Any] = []
        unsure, rest = [], iter(texts)
        while len(documents) < len(texts):
            try:
                documents.extend(map(prove, rest))
            except msgspec.ValidationError:
                unsure.append(len(documents))
                documents.append(None)
        if len(unsure) > 100 + len(texts) // 3:
            self._prove = None  # it costs more than it saves
        others = self._pruner.lines([texts[n] for n in unsure]).splitlines()
        for n, text in zip(unsure, others, strict=True):
            documents[n] = msgspec.Raw(text)
        return ENCODER.encode_lines(documents), {unsure[n]: why for n, why in self._reasons(others).items()}

    def _reasons(self, texts: list[bytes]) -> dict[int, str]:
        verdicts = list(map(self._validator.is_valid, texts))
        return {} if all(verdicts) else {n: self._reason(texts[n]) for n, valid in enumerate(verdicts) if not valid}

    def _reason(self, text: bytes) -> str:
        fault = next(iter(self._validator.iter_errors(text)))
        where = ".".join(map(str, fault.instance_path))
        return f"{where}: {fault.message}" if where else str(fault.message)
