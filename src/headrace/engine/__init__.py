"""Compiling a typed plan to phases of streaming Polars queries, running them, and committing what they wrote."""
