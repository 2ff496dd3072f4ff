"""Shell completion. The shell calls back into `headrace`, so the script never goes out of date."""

from argparse import SUPPRESS, Namespace
from collections.abc import Iterable

from headrace.cli.declare import COMMANDS, command, option

_BASH = """_headrace() {
  local IFS=$'\\n'
  COMPREPLY=($(HEADRACE_WORDS="${COMP_WORDS[*]:0:COMP_CWORD+1}" headrace completion words 2>/dev/null))
}
complete -o default -F _headrace headrace"""
_SCRIPTS = {
    "bash": _BASH,
    "zsh": f"autoload -U +X compinit bashcompinit && compinit && bashcompinit\n{_BASH}",
}


@command("completion", option("shell", choices=[*_SCRIPTS, "words"], metavar="bash|zsh"))
def completion(arguments: Namespace) -> None:
    """Print a script that makes your shell complete commands, options and names."""
    import os

    if arguments.shell in _SCRIPTS:
        print(_SCRIPTS[arguments.shell])
        return
    _, *before, last = os.environ.get("HEADRACE_WORDS", "headrace\n").split("\n")
    print("\n".join(sorted({word for word in _candidates(before, last) if word.startswith(last)})))


def _candidates(before: list[str], last: str) -> Iterable[str]:
    name = next((typed for n in (3, 2, 1) if (typed := " ".join(before[:n])) in COMMANDS), None)
    if name is None:
        longer = [name.split() for name, known in COMMANDS.items() if known.listed]
        return [words[len(before)] for words in longer if words[: len(before)] == before]
    if last.startswith("-"):
        return [
            flag for flags, settings in COMMANDS[name].options if settings.get("help") != SUPPRESS for flag in flags
        ]
    if before != name.split():
        return []
    from headrace.api import catalogue

    lists = {"pipeline step info": catalogue.steps, "function info": catalogue.functions}
    named = (
        catalogue.models if name.startswith("model") or name in ("run", "check", "explain") else lists.get(name, list)
    )
    return [description["name"] for description in named()]
