"""Random functions from the subset that the translator reads. They mix types now and then, so some rows raise."""

import random

PRELUDE = """
import math, bisect
RATES = {'a': 0.5, 'b': 2, '': -1.5, 'Wood': 0}
NESTED = {'a': {0: [1, 2.5], 1: [0.25, -3]}, 'b': {0: [7, 8], 2: [0.0, 9, 10]}}
STEPS = [-1, 0.0, 0.5, 2, 7]
PAIRS = {(0, 'a'): 1.5, (1, 'b'): 2, (1, 'a'): None}
WIDE = {k: k * 0.5 for k in range(-8, 8)}
NAMES = {k: n for n, k in enumerate(['a', 'b', 'c', 'd', 'e', 'f', '12', '', 'Wood'])}
def clamp(v, low=0, high=3.5):
    if v < low:
        return low
    return high if v > high else v
"""
NUMBERS = [
    "0",
    "1",
    "2",
    "-1",
    "3",
    "7",
    "0.0",
    "0.5",
    "2.5",
    "-1.5",
    "10",
    "0.1",
    "1e308",
    "4611686018427387904",
    "True",
]
TEXTS = ["''", "'a'", "'b'", "'Wood'", "' '", "'12'", "'o'"]
FORMS = {
    "N": """
        ({N} + {N}) | ({N} - {N}) | ({N} * {N}) | ({N} + {N}) | ({N} * {N}) | ({N} / {N}) | ({N} // {N}) | ({N} % {N})
        (-{N}) | abs({N}) | (clamp({N}) ** 3) | (clamp({N}, -2) ** -1) | (2 ** clamp({N}, -3)) | min({N}, {N}) | max({N}, {N}, {N})
        round({N}) | round({N}, 1) | round({N}, 2) | round({N}, -1) | int({N}) | float({N}) | math.floor({N}) | math.ceil({N})
        math.sqrt({N}) | math.exp(clamp({N})) | math.log({N}) | ({N} if {B} else {N}) | ({N} or {N}) | ({N} and {N}) | len({S})
        RATES[{S}] | RATES.get({S}, {N}) | NAMES.get({S}, -1) | WIDE.get({N}, 0) | STEPS[{I}] | NESTED[{S}][{I}][{I}]
        (PAIRS.get(({I}, {S})) or 4) | (STEPS if {B} else [{N}, 1])[{I}] | clamp({N}, high={N}) | {B} | int({S}) | float({S})
        sum(k * {N} for k in STEPS if k < {N}) | len([k for k in STEPS if {B}]) | sum(bag) | len(bag) | max(bag, default=0)
        box['p'] | box.get('q', {N}) | sum(box.values()) | bisect.bisect(STEPS, {N}) | {S}.find('o') | divmod({N}, {N})[1]
        next((k for k in STEPS if k > {N}), 9) | (lambda k: k + {N})({N}) | len({S}.split(' ')) | row['f'] | row.get('none', 1)
    """,
    "I": "i | j | 0 | 1 | -1 | (i % 3) | int({B}) | len({S})",
    "B": """
        ({N} < {N}) | ({N} >= {N}) | ({N} == {N}) | ({N} != {N}) | ({N} < {N} <= {N}) | ({N} > {N}) | (not {N}) | (not {S})
        ({B} and {B}) | ({B} or {B}) | ({S} == {S}) | ({S} < {S}) | ({S} in RATES) | ({S} in ['a', 'Wood']) | ({S} in {S})
        ({N} in (0, 0.5, 7)) | ({N} not in [{N}, 1]) | (y is None) | (j is not None) | (u is None) | {S}.startswith({S})
        math.isnan({N}) | isinstance({N}, int) | any({N} > k for k in STEPS) | all(k for k in bag) | ('q' in box) | flag
        {S}.isdigit() | {S}.endswith(('d', '2')) | (flag is True) | bool(bag) | ({N} == {S}) | (({I}, {S}) == (0, 'a'))
    """,
    "S": """
        ({S} + {S}) | {S}.lower() | {S}.upper() | {S}.strip() | {S}.replace('o', '$0') | {S}[:2] | {S}[1:] | {S}[-2:] | {S}[{I}]
        {S}[:-1] | {S}[::-1] | {S}.title() | ({S} or {S}) | ({S} if {B} else {S}) | str({N}) | '{{}}-{{:.1f}}'.format({S}, {N})
        ('%s/%d%%' % ({S}, {N})) | {S}.split(' ')[{I}] | '+'.join(k for k in [{S}, {S}] if k) | f"<{{a}} {{x:.2f}} {{i:4d}} {{t!r}}>"
        {S}.rstrip('d ') | {S}.zfill(3) | format({N}, '.0f') | {S}.partition('o')[2] | str({B}) | ' '.join({S}.split())
    """,
}
OPTIONS = {
    kind: [form.strip() for line in text.strip().split("\n") for form in line.split(" | ")]
    for kind, text in FORMS.items()
}
LEAVES = {
    "N": ["x", "x", "y", "i", "j", "a", "a", "b", "b", "a", "b", "x", "i", *NUMBERS[:12:2], *NUMBERS],
    "I": ["i", "0", "1"],
    "B": ["flag", "(x > 0)", "(i == 1)"],
    "S": ["s", "s", "s", "u", "t", "t", "t", *TEXTS],
}


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def filled(self, form, depth):
        writer = self

        class Parts(dict):
            def __missing__(self, kind):
                if depth <= 0 or writer.random.random() < 0.35:
                    return writer.random.choice(LEAVES[kind])
                return writer.filled(writer.random.choice(OPTIONS[kind]), depth - 1)

        return form.format_map(Parts())

    def block(self, depth, looping=False):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, looping)]

    def statement(self, depth, looping):
        simple = ["a = {N}", "b = {N}", "a += {N}", "t = {S}", "a, b = {N}, a", "bag.append({N})", "box['p'] = {N}"]
        simple += [
            "same['q'] = {N}",
            "box['p'] *= {N}",
            "bag += [{N}]",
            "row['f'] = {N}",
            "y = 0.0 if y is None else y",
        ]
        if not depth or self.random.random() < 0.55:
            return [self.filled(self.random.choice(simple), 2)]
        exits = [self.result(), self.result(), "raise ValueError('no')", *["break", "continue"] * 2 * looping]
        test = self.filled("{B}", 2)
        shape = self.random.choice(["if", "elif", "exit", "for", "while", "try"])
        inner = indented(self.block(depth - 1, looping or shape in ("for", "while")))
        other = indented(self.block(depth - 1, looping))
        counter = f"n{depth}"
        return {
            "if": [f"if {test}:", *inner],
            "elif": [f"if {test}:", *inner, self.filled("elif {B}:", 1), *other, "else:", self.filled("    a = {N}", 1)],
            "exit": [f"if {test}:", *inner, "    " + self.random.choice(exits)],
            "for": [f"for b in {self.random.choice(['STEPS[1:4]', 'range(2)', '[x, a]', 'NESTED.get(s, WIDE).get(0) or []'])}:", *inner, "else:", *other],
            "while": [f"{counter} = 0", f"while {counter} < 2 and {test}:", f"    {counter} += 1", *inner],
            "try": ["try:", *inner, "except ZeroDivisionError:", "    a = -7"],
        }[shape]  # fmt: skip

    def result(self):
        return self.filled("return dict(n={N}, a=a, whole=isinstance(a, int), b=b, t=t, yes=bool({B}), p=box['p'])", 1)

    def program(self):
        start = ["a, b, t, bag, box = x, i, s, [], {'p': 1}", "same = box"]
        body = [*start, *self.block(2), *self.block(1), self.result()]
        return "\n".join([PRELUDE, "def function(x, y, i, j, s, u, flag, row):", *indented(body)])


def indented(lines):
    return ["    " + line for line in lines]
