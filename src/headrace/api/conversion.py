"""Writing another dialect's pipeline as a native project."""

import os
import re
from pathlib import Path

from headrace.api.pipelines import Pipeline
from headrace.dialects import Program
from headrace.dialects.native.project import Project
from headrace.engine.transaction import Transaction
from headrace.files import shown
from headrace.plan import syntax as s
from headrace.plan.diagnostics import Code, error, listing
from headrace.plan.layout import laid_out
from headrace.plan.printer import show, show_plan


def convert(pipeline: Pipeline, folder: Path) -> list[Path]:
    """Write the project and give its files. Its model is `main`; a file's later pipelines are `main_2` and so on."""
    programs = [pipeline.checked().program]
    while programs[-1].has_next:
        programs.append(pipeline.program(part=len(programs)))
    if isinstance(programs[0].library, Project):
        raise error(Code.ARGUMENT, f"`{pipeline.request.target}` is already in the native language")
    base, origin = programs[0].base, Path(pipeline.request.target).name
    files = {"project.ini": f"[project]\nbase-location = {_relative(base, folder)}\n"}
    for number, program in enumerate(programs, 1):
        suffix = f"_{number}" if number > 1 else ""
        steps = tuple(_portable(step, base, folder, files) for step in program.plan.steps)
        files[f"pipeline{suffix}.txt"] = (
            show_plan(program.plan._replace(steps=steps), laid_out) if steps else "input(value: {})  # no steps\n"
        )
        files["project.ini"] += _model(suffix, program, origin)
    if taken := [name for name in files if (folder / name).exists()]:
        raise error(Code.OUTPUT, f"`{shown(folder)}` already has {listing(taken)}", help="choose another `--output`")
    transaction = Transaction(folder, f"convert-{os.urandom(6).hex()}")
    try:
        for name, text in files.items():
            transaction.stage(folder / name).write_text(text, encoding="utf-8", newline="\n")
        transaction.commit()
    finally:
        transaction.close()
    return [folder / name for name in files]


def _model(suffix: str, program: Program, origin: str) -> str:
    lines = ["", f"[model main{suffix}]", f"description = Converted from {' '.join(origin.split())}"]
    lines += ["framework = pipeline", f"location = pipeline{suffix}.txt"]
    lines += [] if program.plan.save_leaves else ["implicit-saves = false"]
    for name, value in program.parameters.items():
        if getattr(value, "secret", None):  # never written down: the user gives it with `-p`
            lines += [f"param.{name} =", f"param.{name}.properties = text, secret"]
        else:
            lines.append(f"param.{name} = ```{show(value)}```")
    return "\n".join(lines) + "\n"


def _portable(step: s.StepNode, base: Path, folder: Path, files: dict[str, str]) -> s.StepNode:
    """`step` with its location relative, so that the project can move with its data, and its Python in a file."""
    arguments = []
    for position, item in enumerate(step.arguments):
        text = item.value.value if isinstance(item.value, s.Literal) and not item.value.secret else None
        if isinstance(text, str) and item.name == "source" and "\n" in text.strip():
            name = re.sub(r"\W", "_", step.name)
            name = f"{name}_{len(files)}.py" if f"{name}.py" in files else f"{name}.py"
            files[name] = text
            item = s.Item("script", s.Literal(_relative(folder / name, base), item.span), item.span)
        elif isinstance(text, str) and (position == 0 or item.name == "script") and os.path.isabs(text):
            item = item._replace(value=s.Literal(_relative(Path(text), base), item.span))
        arguments.append(item)
    return step._replace(arguments=tuple(arguments))


def _relative(path: Path, start: Path) -> str:
    try:
        relative = Path(os.path.relpath(os.path.realpath(path), os.path.realpath(start))).as_posix()
    except ValueError:  # another drive
        return path.absolute().as_posix()
    return relative if "." in relative else f"./{relative}"
