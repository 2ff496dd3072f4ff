"""Process-wide Polars settings. Polars reads them when it is imported, so this module does not import it."""

import os
import sys

_FALLBACK_MEMORY = 8 * 2**30


def tune(threads: int | None = None, memory: int | None = None) -> None:
    """Set the number of threads and the memory budget in bytes, past which forks and sorts spill to disk."""
    if threads:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    if memory or "POLARS_OOC_MEMORY_BUDGET_MB" not in os.environ:
        os.environ["POLARS_OOC_MEMORY_BUDGET_MB"] = str(max(1, (memory or _installed_memory() // 2) // 2**20))
        if polars := sys.modules.get("polars"):
            polars.Config.reload_env_vars()


def _installed_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else _FALLBACK_MEMORY
