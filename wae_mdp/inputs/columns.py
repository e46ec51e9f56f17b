"""The numbers of an observation that a person can read, with the names that the user gave them."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from policies.spaces.leaves import TextLeaf
from policies.spaces.observations import ObservationLayout
from reinforcement_learning.labelling.expressions import MAX_LENGTH
from wae_support.batching import in_chunks
from wae_support.errors import InputError

MAX_COLUMNS, MAX_NAME_LENGTH = 512, 60
RESERVED = ("obs", "info", "reward", "step")  # in a label's expression, or in a rule
FLAG = "--observation_names"


class Columns:
    """The first C numbers that are no pixel and no text. `given` is the text of the flag."""

    def __init__(self, layout: ObservationLayout, given: str = "") -> None:
        leaves = [x for x in layout.leaves if not (x.image_shape or isinstance(x, TextLeaf))]
        self.places = np.r_[(slice(0), *(leaf.columns for leaf in leaves))][:MAX_COLUMNS]
        discrete = [leaf.start for leaf in leaves if leaf.is_categorical]
        self.is_discrete = np.isin(self.places, discrete)
        every = layout.column_names()
        self.expressions = [every[place] for place in self.places]
        names = _read_names(given, self.expressions)
        self.named = {name: self.expressions[i] for i, name in enumerate(names) if name}
        by_expression = {expression: name for name, expression in self.named.items()}
        self.names = [by_expression.get(text, text) for text in self.expressions]

    def of(self, rows: Any) -> np.ndarray:
        """[B, D] -> [B, C] float32."""
        return in_chunks(lambda some: some[:, self.places].astype(np.float32), rows)


def spelt_out(expression: str, named: Mapping[str, str]) -> str:
    """A label's expression, with `obs[…]` for each name. The compiler reports any fault in it."""
    if not named or len(expression) > MAX_LENGTH:
        return expression
    try:
        nodes = list(ast.walk(ast.parse(expression := expression.strip(), mode="eval")))
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return expression
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    uses = [n for n in nodes if isinstance(n, ast.Name) and n.id in named and n not in called]
    lines = expression.encode().splitlines(keepends=True)  # offsets count bytes
    for use in sorted(uses, key=lambda node: -node.col_offset):
        line, text = lines[use.lineno - 1], named[use.id].encode()
        lines[use.lineno - 1] = line[: use.col_offset] + text + line[use.end_col_offset :]
    return b"".join(lines).decode()


def _read_names(given: str, expressions: list[str]) -> list[str]:
    names = [name.strip() for name in given.rstrip(", ").split(",")] if given.strip(", ") else []
    if len(names) > len(expressions):
        raise InputError(
            f"{FLAG} has {len(names)} names, but an observation has {len(expressions)} numbers "
            "to name, apart from any image or text"
        )
    for place, name in enumerate(names):
        if len(name) > MAX_NAME_LENGTH or not name.isprintable():
            raise InputError(f"{FLAG}: a name is one line of at most {MAX_NAME_LENGTH} characters")
        others = [*RESERVED, *names[:place], *expressions[:place], *expressions[place + 1 :]]
        if name and name in others:
            raise InputError(f"{FLAG}: the name {name!r} is taken")
    return names
