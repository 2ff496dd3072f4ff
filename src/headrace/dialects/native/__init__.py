"""The native language, which is RiskScape's, and its `project.ini`. It takes the targets that no other claims."""

from headrace.dialects.native.models import load

__all__ = ["load"]
