"""Types, expressions, the step graph, diagnostics, the checker and the printer. No Polars, no I/O."""
