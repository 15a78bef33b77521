"""The tree that a formula parses to, and how its parts are spelled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

# Any character beyond ASCII may be part of a name, which takes in combining accents and vowel signs.
NAME = r"(?:[A-Za-z_.]|[^\x00-\x7f\s])(?:[A-Za-z0-9_.]|[^\x00-\x7f\s])*"
FUNCTIONS = ("log", "log10", "log2", "log1p", "exp", "sqrt", "abs", "I")
FACTOR_FUNCTIONS = ("C", "factor")


@dataclass(frozen=True)
class Node:
    position: int = field(default=0, compare=False, kw_only=True)


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Name(Node):
    name: str


@dataclass(frozen=True)
class Dot(Node):
    """Every column that has no other part in the model."""


@dataclass(frozen=True)
class Factor(Node):
    """A column taken as categories. `function` is empty if its type, and not the formula, says so."""

    name: str
    function: str = field(default="", compare=False)
    reference: str | None = None


@dataclass(frozen=True)
class Call(Node):
    """A function of one argument. Parentheses are the function "", and a minus sign the function "-"."""

    function: str
    argument: Node


@dataclass(frozen=True)
class Chain(Node):
    """Operands joined, from the left, by operators of one precedence. A long sum stays a shallow tree."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Call):
        yield from walk(node.argument)
    elif isinstance(node, Chain):
        for operand in node.operands:
            yield from walk(operand)


def column_names(*nodes: Node) -> tuple[str, ...]:
    found = (part.name for node in nodes for part in walk(node) if isinstance(part, Name | Factor))
    return tuple(dict.fromkeys(found))


def quote(name: str) -> str:
    """A column's name as it is typed in a formula."""
    if re.fullmatch(NAME, name) and not re.match(r"\.(\d|$)", name):
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def spell(node: Node) -> str:
    """A node's text, spaced as R prints it."""
    match node:
        case Number(value):
            return repr(value).removesuffix(".0")
        case Name(name) | Factor(name, ""):
            return quote(name)
        case Factor(name, function):
            return f"{function}({quote(name)})"
        case Call("-", argument):
            return f"-{spell(argument)}"
        case Call(function, argument):
            return f"{function}({spell(argument)})"
        case Chain(operands, operators):
            signs = ["", *(sign if sign in "^/:" else f" {sign} " for sign in operators)]
            return "".join(sign + spell(operand) for sign, operand in zip(signs, operands, strict=True))
    return "."


def label(node: Node) -> str:
    """A variable's name in the results. A plain column needs backticks only if it could be mistaken."""
    if isinstance(node, Name) or (isinstance(node, Factor) and not node.function):
        if node.name == "Intercept":
            return "`Intercept`"
        return quote(node.name) if re.search(r"[:\[`]|^\w+\(", node.name) else node.name
    return spell(node)
