"""Finding the work that several runs of a sweep have in common."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from headrace.engine.fusion import MOST_MEMBERS, Member, can_fuse
from headrace.formats.tables import FrameTable
from headrace.plan.graph import Node, Stream, TypedPlan
from headrace.plan.printer import show_step
from headrace.steps.group import Group
from headrace.steps.input import Input


class Variant(NamedTuple):
    """A run's plan and seed, with a key for each step. Steps with equal keys give equal rows."""

    plan: TypedPlan
    seed: int
    keys: dict[str, str]

    @classmethod
    def of(cls, plan: TypedPlan, seed: int) -> "Variant":
        keys: dict[str, str] = {}
        for name, node in plan.nodes.items():
            # Each check makes its objects anew; the step's text says what they were made from.
            computes = re.sub(r" at 0x[0-9a-fA-F]+>", ">", node.computes())
            feeds = [(port, keys[stream.step], stream.port) for port, stream in node.inputs]
            text = repr((name, show_step(node.written), computes, seed if node.volatile else None, feeds))
            keys[name] = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
        return cls(plan, seed, keys)


class Family(NamedTuple):
    """Chains from one stream that are aggregated in one pass, by the keys of their groups."""

    base: Stream
    members: dict[str, Member]


class Division(NamedTuple):
    """One run's steps, by name."""

    own: set[str]  # it runs these itself
    handed: set[str]  # it is handed the rows of these


class Sharing:
    """The runs' plans as one graph, in which a step is named by its key, and each run's part of it."""

    def __init__(self, variants: Sequence[Variant], *, fuse: bool = True, apart: Collection[str] = ()) -> None:
        """No step named in `apart` is shared."""
        self.variants = variants
        self.nodes: dict[str, Node] = {}
        self._bases: dict[str, str] = {}  # for each fused group, the step that its chain starts from
        self.seeds: dict[str, int] = {}
        self.runs = Counter(key for variant in variants for key in variant.keys.values())
        self._shared: set[str] = set()
        for plan, seed, keys in variants:
            for name, node in plan.nodes.items():
                if (key := keys[name]) not in self.nodes:
                    inputs = tuple((port, stream._replace(step=keys[stream.step])) for port, stream in node.inputs)
                    self.nodes[key], self.seeds[key] = node._replace(inputs=inputs), seed
                    fed = all(stream.step in self._shared for _, stream in inputs)
                    if self.runs[key] > 1 and fed and node.step.output is not None and name not in apart:
                        self._shared.add(key)
        self.families = self._families(apart) if fuse else []
        self.members = {key: member for family in self.families for key, member in family.members.items()}
        self._bases = {key: family.base.step for family in self.families for key in family.members}
        for key, node in self.nodes.items():  # a fused group is finished by each run, so what follows it is too
            if key in self.members or any(stream.step not in self._shared for _, stream in node.inputs):
                self._shared.discard(key)
        self.divisions = [self._divide(variant) for variant in variants]

    def behind(self, keys: Iterable[str]) -> set[str]:
        """The shared steps that must run to give the rows of these."""
        found: set[str] = set()
        waiting = [self._bases.get(key, key) for key in keys]
        while waiting:
            if (key := waiting.pop()) not in found:
                found.add(key)
                waiting += [stream.step for _, stream in self.nodes[key].inputs]
        return found

    def describe(self) -> dict[str, str]:
        """How often each step is done, by its name."""
        handed = {v.keys[name] for v, part in zip(self.variants, self.divisions, strict=True) for name in part.handed}
        once = Counter(self.nodes[key].name for key in self.behind(handed))
        each = Counter(name for division in self.divisions for name in division.own)
        passes = Counter(node.name for family in self.families for node in next(iter(family.members.values())).chain)
        runs = Counter(name for variant in self.variants for name in variant.keys)
        described = {}
        for name, count in runs.items():
            fused = f"{passes[name]:,} shared pass{'es' * (passes[name] > 1)}"
            ways = [
                once[name]
                and f"shared: done {'once' if once[name] == 1 else f'{once[name]:,} times'} for {count:,} runs",
                passes[name] and f"fused: aggregated for {count:,} runs in {fused}",
                each[name] and ("done by each run" if each[name] == count else f"done by {each[name]:,} runs alone"),
            ]
            described[name] = "; ".join(way for way in ways if way)
        return described

    def _families(self, apart: Collection[str]) -> list[Family]:
        alike: dict[tuple[Stream, str], list[list[str]]] = {}
        for key, node in self.nodes.items():
            if isinstance(node.step, Group) and can_fuse(node.step):
                chain, base = [key], node.inputs[0][1]
                while can_fuse((above := self.nodes[base.step]).step) and not isinstance(above.step, Group):
                    chain, base = [base.step, *chain], above.inputs[0][1]
                if base.step in self._shared and node.name not in apart:
                    shape = repr([(self.nodes[link].name, self.nodes[link].written.kind) for link in chain])
                    alike.setdefault((base, shape), []).append(chain)
        families: list[Family] = []
        after_a_family: set[str] = set()
        for (base, _), chains in alike.items():
            if len(chains) < 2 or self.behind([base.step]) & after_a_family:
                continue
            while len({chain[0] for chain in chains}) == 1:  # steps that all of them share run as they are
                base, chains = Stream(chains[0][0]), [chain[1:] for chain in chains]
            if base.step not in self._shared:
                continue
            members = [(c[-1], Member([self.nodes[link] for link in c], self.seeds[c[-1]])) for c in chains]
            after_a_family.update(key for key, _ in members)
            families += [
                Family(base, dict(members[start : start + MOST_MEMBERS]))
                for start in range(0, len(members), MOST_MEMBERS)
            ]
        return families

    def _divide(self, variant: Variant) -> Division:
        plan, _, keys = variant
        fed = {stream.step for node in plan.nodes.values() for _, stream in node.inputs}
        needed = plan.nodes.keys() - fed
        division = Division(set(), set())
        for name, node in reversed(plan.nodes.items()):
            if name not in needed:
                continue
            if keys[name] in self.members or (keys[name] in self._shared and not _is_columnar(node)):
                division.handed.add(name)
            else:
                division.own.add(name)
                needed.update(stream.step for _, stream in node.inputs)
        return division


def input_files(plan: TypedPlan) -> list[Path]:
    sources = [node.step.source for node in plan.nodes.values() if isinstance(node.step, Input)]
    return [path for source in sources if source for path in source.table.files]


def _is_columnar(node: Node) -> bool:
    """Whether this is an input of which each run can read just its own columns, more quickly than from a copy."""
    step = node.step
    return isinstance(step, Input) and (step.source is None or isinstance(step.source.table, FrameTable))
