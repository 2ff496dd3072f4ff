"""The built-in functions, a module a family. Each is declared once: type rule, lowering, doc and examples."""

from headrace.plan.declarations import Function, Registry

FUNCTIONS: Registry[Function] = Registry(__name__, common=("operators", "casts", "aggregates", "maths", "logic"))
