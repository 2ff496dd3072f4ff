"""What a checked pipeline will do, as data and as text."""

from typing import Any

from headrace.api.pipelines import Checked
from headrace.engine.phases import phases_of
from headrace.plan.masking import masked
from headrace.plan.printer import shorten, show_step


def explanation(checked: Checked) -> dict[str, Any]:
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
    explained = {
        "name": checked.program.name,
        "parameters": checked.parameters,
        "steps": steps,
        "deferred": checked.plan.deferred,
    }
    return masked(explained, checked.program.secrets)


def explanation_text(explained: dict[str, Any]) -> str:
    lines = [f"${name} = {value}" for name, value in explained["parameters"].items()]
    phases = {step["phase"] for step in explained["steps"]}
    phase = None
    for step in explained["steps"]:
        if len(phases) > 1 and step["phase"] != phase:
            phase = step["phase"]
            lines += ["", f"Phase {phase}"]
        feeds = f", from {' and '.join(step['inputs'])}" if step["inputs"] else ""
        lines += ["", f"{step['name']}  ({step['kind']}{feeds})", f"  {shorten(step['step'], 200)}"]
        lines += [f"  {note}" for note in step["notes"]]
        if step["attributes"] is not None:
            lines.append("  gives {" + ", ".join(f"{name}=>{type}" for name, type in step["attributes"].items()) + "}")
    if explained["deferred"]:
        lines += ["", "Left for the run:", *(f"  {item}" for item in explained["deferred"])]
    return "\n".join(lines).lstrip("\n")
