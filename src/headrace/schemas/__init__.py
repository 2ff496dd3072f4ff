"""JSON Schema: finding and bundling schemas, pruning documents to them, and the graph that their links describe."""

import re


def can_name_a_field(key: str) -> bool:
    """Whether msgspec lets a field of a Struct have this name."""
    return not re.search(r'[\x00-\x1f"\\]', key)
