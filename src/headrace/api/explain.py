"""What a checked pipeline will do, as data and as text."""

from collections.abc import Sequence
from typing import Any

from headrace.api.pipelines import Checked, Pipeline
from headrace.engine.phases import phases_of
from headrace.plan.diagnostics import plural
from headrace.plan.masking import masked
from headrace.plan.printer import shorten, show_step
from headrace.sweeps.design import Point


def explanation(checked: Checked, on_cluster: bool = False) -> dict[str, Any]:
    steps = [
        {
            "name": node.name,
            "step": show_step(node.written),
            "kind": node.step.kind.value,
            "phase": number,
            "inputs": [stream.step + (f".{stream.port}" if stream.port else "") for _, stream in node.inputs],
            "attributes": {name: str(type) for name, type in node.step.output.fields.items()}
            if node.step.output
            else None,
            "notes": [*node.step.describe(), *node.notes],
        }
        for number, phase in enumerate(phases_of(checked.plan), 1)
        for node in phase
    ]
    if on_cluster:
        from headrace.engine.cluster.ways import descriptions

        ways = descriptions(checked.plan)
        steps = [step | {"cluster": ways[str(step["name"])]} for step in steps]
    explained = {
        "name": checked.program.name,
        "parameters": checked.parameters,
        "steps": steps,
        "deferred": checked.plan.deferred,
    }
    return masked(explained, checked.program.secrets)


def sweep_explanation(pipeline: Pipeline, points: Sequence[Point]) -> dict[str, Any]:
    """The first run's explanation, with how often the sweep does each step."""
    every = [pipeline.checked(point.values) for point in points]
    from headrace.engine.sharing import Sharing, Variant

    sharing = Sharing([Variant.of(run.plan, point.seed(0)) for run, point in zip(every, points, strict=True)])
    explained, how_often = explanation(every[0]), sharing.describe()
    for step in explained["steps"]:
        step["sweep"] = how_often[step["name"]]
    return explained | {"runs": len(points)}


def explanation_text(explained: dict[str, Any]) -> str:
    lines = [f"${name} = {value}" for name, value in explained["parameters"].items()]
    if "runs" in explained:
        lines.insert(0, f"The first of {plural(explained['runs'], 'run')}:")
    phases = {step["phase"] for step in explained["steps"]}
    phase = None
    for step in explained["steps"]:
        if len(phases) > 1 and step["phase"] != phase:
            phase = step["phase"]
            lines += ["", f"Phase {phase}"]
        feeds = f", from {' and '.join(step['inputs'])}" if step["inputs"] else ""
        lines += ["", f"{step['name']}  ({step['kind']}{feeds})", f"  {shorten(step['step'], 200)}"]
        lines += [f"  {note}" for note in step["notes"]]
        lines += [f"  {topic}: {step[topic]}" for topic in ("sweep", "cluster") if topic in step]
        if step["attributes"] is not None:
            lines.append("  gives {" + ", ".join(f"{name}=>{type}" for name, type in step["attributes"].items()) + "}")
    if explained["deferred"]:
        lines += ["", "Left for the run:", *(f"  {item}" for item in explained["deferred"])]
    return "\n".join(lines).lstrip("\n")
