"""Reading a playbook's mappings: keys match in any case, and an unknown one is a mistake."""

from collections.abc import Iterable

from headrace.plan.diagnostics import Code, did_you_mean, error, listing
from headrace.yaml_files import Node


def text_of(node: Node, what: str) -> str:
    """A scalar's text. A number or a boolean counts as the text that was written."""
    if isinstance(node.value, dict | list):
        raise error(Code.ARGUMENT, f"{what} must be text", node.span)
    return "" if node.value is None else str(node.value).lower() if isinstance(node.value, bool) else node.written


def mapping_of(node: Node | None, what: str) -> dict[str, Node]:
    if node is not None and not isinstance(node.value, dict | None):
        raise error(Code.ARGUMENT, f"{what} must be a mapping of `key: value`", node.span)
    return (node and node.value) or {}


def list_of(node: Node | None, what: str) -> list[Node]:
    if node is not None and not isinstance(node.value, list | None):
        raise error(Code.ARGUMENT, f"{what} must be a list", node.span)
    return (node and node.value) or []


class Options:
    """The options of a loader, a transform or a writer. One with no value counts as not given."""

    def __init__(self, node: Node, owner: str, known: Iterable[str], exact: bool = False) -> None:
        self.owner, self.span = owner, node.key or node.span
        folded = str if exact else str.casefold
        spellings = {folded(name): name for name in known}
        self.nodes: dict[str, Node] = {}
        for key, value in mapping_of(node, f"`{owner}`").items():
            name = spellings.get(folded(key))
            if name is None:
                causes = [f"it takes {listing(spellings.values(), 40)}"]
                hint = did_you_mean(key, spellings.values())
                raise error(Code.ARGUMENT, f"`{owner}` has no key `{key}`", value.key, causes=causes, help=hint)
            if name in self.nodes:
                raise error(Code.SYNTAX, f"the key `{name}` appears twice", value.key)
            self.nodes[name] = value

    def get(self, *names: str) -> Node | None:
        """The first of these that is given."""
        nodes = (self.nodes.get(name) for name in names)
        return next((node for node in nodes if node and node.value is not None and node.value != ""), None)

    def need(self, *names: str) -> Node:
        if node := self.get(*names):
            return node
        raise error(Code.ARGUMENT, f"`{self.owner}` needs {' or '.join(f'`{name}`' for name in names)}", self.span)

    def text(self, name: str, default: str | None = None) -> str:
        """The option's text. It is required unless it has a default."""
        node = self.need(name) if default is None else self.get(name)
        return text_of(node, f"`{name}`") if node else default or ""

    def flag(self, name: str) -> bool:
        node = self.get(name)
        if node and not isinstance(node.value, bool):
            raise error(Code.ARGUMENT, f"`{name}` must be true or false", node.span)
        return bool(node and node.value)

    def count(self, name: str) -> int:
        node = self.get(name)
        if node and (type(node.value) is not int or node.value < 0):
            raise error(Code.ARGUMENT, f"`{name}` must be a whole number", node.span)
        return node.value if node else 0

    def texts(self, name: str) -> list[str]:
        return [text_of(item, f"an item of `{name}`") for item in list_of(self.get(name), f"`{name}`")]

    def mapping(self, name: str) -> dict[str, Node]:
        return mapping_of(self.get(name), f"`{name}`")

    def separator(self) -> str:
        written = self.text("sep", "\t")
        return "\t" if written == "\\t" else written[0]

    def one_of(self, names: Iterable[str], what: str) -> tuple[str, Node]:
        """The one key that says what kind of thing this is."""
        names = list(names)
        given = [name for name in self.nodes if name in names]
        if len(given) > 1:
            message = f"there is more than one {what} here: {listing(given)}"
            raise error(Code.ARGUMENT, message, self.nodes[given[1]].key, help="give each an entry of its own")
        if not given:
            raise error(
                Code.ARGUMENT, f"`{self.owner}` needs a {what}", self.span, causes=[f"they are {listing(names, 40)}"]
            )
        return given[0], self.nodes[given[0]]
