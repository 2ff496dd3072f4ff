"""Typed expressions as Polars columns: the builder that functions, steps and formats lower with."""
