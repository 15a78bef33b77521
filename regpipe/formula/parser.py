"""A recursive descent parser for R's formula notation."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from regpipe.errors import FormulaError
from regpipe.formula.syntax import (
    FACTOR_FUNCTIONS,
    FUNCTIONS,
    NAME,
    Call,
    Chain,
    Dot,
    Factor,
    Name,
    Node,
    Number,
)
from regpipe.limits import MAX_FORMULA_LENGTH, MAX_NESTING
from regpipe.names import suggestion

_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
       | (?P<name>{NAME})
       | (?P<backticked>`(?:[^`\\]|\\.)+`)
       | (?P<text>"(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*')
       | (?P<sign>\*\*|[-+*/^:~(),=])
       | (?P<stray>\S)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Formula:
    text: str
    response: Node
    predictors: Node


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    position: int

    @property
    def unquoted(self) -> str:
        return re.sub(r"\\([\\`'\"])", r"\1", self.text[1:-1])


def parse(text: str) -> Formula:
    if len(text) > MAX_FORMULA_LENGTH:
        message = f"The formula is longer than the limit of {MAX_FORMULA_LENGTH:,} characters."
        raise FormulaError(f"{message} A dot stands for all the other columns.", text, MAX_FORMULA_LENGTH)
    return _Parser(text).formula()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        found = [_Token(match.lastgroup or "", match[0], match.start()) for match in _TOKEN.finditer(text)]
        self.tokens = [_Token("end", "", len(text)), *reversed(found)]
        self.depth = 0

    @property
    def next(self) -> _Token:
        return self.tokens[-1]

    def accept(self, *signs: str) -> str | None:
        return self.tokens.pop().text if self.next.text in signs else None

    def expect(self, sign: str, wanted: str) -> None:
        if not self.accept(sign):
            raise self.unexpected(wanted)

    def unexpected(self, wanted: str) -> FormulaError:
        token = self.next
        found = "it ends" if token.kind == "end" else f"it has {token.text[:30]!r}"
        hint = ""
        if token.text in ("`", '"', "'"):
            hint = " This quote is never closed."
        elif token.kind in ("name", "number", "stray", "text"):
            hint = " A column name with spaces or signs goes in backticks: `net sales`."
        return FormulaError(f"The formula needs {wanted} here, but {found}.{hint}", self.text, token.position)

    def formula(self) -> Formula:
        response = self.sum()
        self.expect("~", "a ~ between the response and the predictors")
        predictors = self.sum()
        if self.next.kind != "end":
            raise self.unexpected("an operator such as +")
        return Formula(self.text, response, predictors)

    def chain(self, operand: Callable[[], Node], *signs: str) -> Node:
        operands, operators = [operand()], []
        while sign := self.accept(*signs):
            operators.append(sign)
            operands.append(operand())
        if not operators:
            return operands[0]
        return Chain(tuple(operands), tuple(operators), position=operands[0].position)

    def sum(self) -> Node:
        return self.chain(self.product, "+", "-")

    def product(self) -> Node:
        return self.chain(self.interaction, "*", "/")

    def interaction(self) -> Node:
        return self.chain(self.signed, ":")

    def signed(self) -> Node:
        position = self.next.position
        if self.depth > MAX_NESTING:
            message = f"The formula is nested deeper than the limit of {MAX_NESTING}."
            raise FormulaError(message, self.text, position)
        self.depth += 1
        sign = self.accept("-", "+")
        node = self.signed() if sign else self.power()
        self.depth -= 1
        return Call("-", node, position=position) if sign == "-" else node

    def power(self) -> Node:
        base = self.atom()
        return Chain((base, self.signed()), ("^",), position=base.position) if self.accept("^", "**") else base

    def atom(self) -> Node:
        token = self.next
        if self.accept("("):
            return self.closed(Call("", self.sum(), position=token.position))
        if token.kind not in ("number", "name", "backticked"):
            raise self.unexpected("a column")
        self.tokens.pop()
        if token.kind == "number":
            if math.isinf(float(token.text)):
                raise FormulaError("This number is too large.", self.text, token.position)
            return Number(float(token.text), position=token.position)
        if token.kind == "backticked":
            return Name(token.unquoted, position=token.position)
        if self.accept("("):
            return self.closed(self.call(token))
        return Dot(position=token.position) if token.text == "." else Name(token.text, position=token.position)

    def closed(self, node: Node) -> Node:
        self.expect(")", "a closing parenthesis")
        return node

    def call(self, function: _Token) -> Node:
        if function.text in FUNCTIONS:
            return Call(function.text, self.sum(), position=function.position)
        if function.text not in FACTOR_FUNCTIONS:
            hint = suggestion(function.text, FUNCTIONS + FACTOR_FUNCTIONS)
            raise FormulaError(f"There is no function {function.text!r}. {hint}", self.text, function.position)
        column = self.sum()
        if not isinstance(column, Name):
            raise FormulaError(f"{function.text}() takes a column's name.", self.text, column.position)
        reference = self.reference() if self.accept(",") else None
        return Factor(column.name, function.text, reference, position=column.position)

    def reference(self) -> str:
        self.expect("ref", "ref=")
        self.expect("=", "ref=")
        sign = self.accept("-") or ""
        if self.next.kind not in ("text", "number", "name"):
            raise self.unexpected("the reference level")
        token = self.tokens.pop()
        return sign + (token.unquoted if token.kind == "text" else token.text)
