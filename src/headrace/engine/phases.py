"""Splitting a plan into phases, each one streaming pass."""

from headrace.plan.graph import Node, TypedPlan


def phases_of(plan: TypedPlan) -> list[list[Node]]:
    """The nodes of each phase. A step runs as late as it can, so that as little as possible spills."""
    earliness = dict.fromkeys(plan.nodes, 0)
    for name, node in reversed(plan.nodes.items()):
        for port, stream in node.inputs:
            earliness[stream.step] = max(earliness[stream.step], earliness[name] + (port in node.step.waits_for))
    phases: list[list[Node]] = [[] for _ in range(max(earliness.values(), default=0) + 1)]
    for name, node in plan.nodes.items():
        phases[-1 - earliness[name]].append(node)
    return phases
