"""The examples in the docstrings of functions and steps."""

import pytest

import headrace as hr
from headrace.api import catalogue
from headrace.api.expressions import evaluate
from headrace.dialects import Request

FUNCTIONS = catalogue.functions()
STEPS = catalogue.steps()


@pytest.mark.parametrize("example", dict.fromkeys(line for function in FUNCTIONS for line in function["examples"]))
def test_function_example(example, folder):
    expression, expected = (part.strip() for part in example.split(" => ", 1))
    if expected.startswith("error "):
        with pytest.raises(hr.HeadraceError) as caught:
            evaluate(Request(expression))
        assert [f"error {item.code.value}" for item in caught.value.diagnostics] == [expected]
        return
    result = evaluate(Request(expression))
    value, _, type = expected.rpartition(" : ")
    assert (result.text[: len(value) - 3] + "..." if value.endswith("...") else result.text) == value
    assert str(result.type) == type


@pytest.mark.parametrize("step", [step for step in STEPS if step["examples"]], ids=lambda step: step["name"])
def test_step_example(step, folder):
    lines = []
    for line in step["examples"]:
        if line.startswith("=> "):
            (output,) = hr.pipeline("\n".join(lines)).run(output="out", seed=1).outputs.values()
            assert " | ".join(output.path.read_text(encoding="utf-8").splitlines()) == line[3:]
            lines = []
        else:
            lines.append(line)
    assert not lines


def test_everything_is_documented():
    assert [item["name"] for item in FUNCTIONS + STEPS if not item["summary"]] == []
    assert [(s["name"], p["name"]) for s in STEPS for p in s["parameters"] if not p["description"]] == []
