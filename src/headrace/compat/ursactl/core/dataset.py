from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from headrace.api import graphs
from headrace.dialects.ursa.project import FORMATS, Stored

if TYPE_CHECKING:
    import polars as pl

    from headrace.compat.ursactl.core.project import Project


class Dataset:
    """A stored dataset. Beside its text, it gives a frame and answers SPARQL."""

    def __init__(self, project: "Project", stored: Stored) -> None:
        self.project, self.file = project, stored.file
        self.uuid = self.path = stored.path
        self.content_type, self.description = stored.content_type, stored.description
        facts = stored.file.stat()
        self.size, self.url = facts.st_size, stored.file.as_uri()
        self.created_at = self.updated_at = datetime.fromtimestamp(facts.st_mtime, UTC)

    @cached_property
    def content(self) -> str:
        return graphs.text_of(self.file)

    def to_polars(self) -> "pl.DataFrame":
        """A row of `subject`, `predicate` and `object` for each triple. A dataset that is a table gives its rows."""
        return graphs.rows_of(self.file, FORMATS.get(self.content_type))

    def query(self, sparql: str) -> Any:
        """The answer to any SPARQL query: a frame of values for SELECT, a bool for ASK, and otherwise triples."""
        return graphs.answer(self._store, sparql)

    @cached_property
    def _store(self) -> Any:
        return graphs.store_of(self.to_polars())

    def __repr__(self) -> str:
        return f"<Dataset {self.path}>"
