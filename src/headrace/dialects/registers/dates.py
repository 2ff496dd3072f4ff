"""The date functions."""
from headrace.dialects.registers.values import Value
from headrace.plan.spans import Span
def now(span: Span) -> Value:
    raise NotImplementedError
