"""Expanding a parsed formula into terms, in R's order and with R's coding of factors."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from regpipe.errors import FormulaError, InputError
from regpipe.formula.parser import Formula
from regpipe.formula.syntax import (
    Call,
    Chain,
    Dot,
    Factor,
    Name,
    Node,
    Number,
    column_names,
    label,
    walk,
)
from regpipe.limits import MAX_COLUMNS, MAX_OPERATIONS

_Terms = dict[frozenset[Node], None]  # An ordered set of sets of variables.


@dataclass(frozen=True)
class Term:
    """A product of variables. The intercept is the product of none."""

    variables: tuple[Node, ...]
    contrasts: frozenset[Factor] = frozenset()  # The factors whose reference level gets no column.

    @property
    def label(self) -> str:
        return ":".join(map(label, self.variables)) or "Intercept"

    @property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(variable for variable in self.variables if isinstance(variable, Factor))

    @property
    def numeric(self) -> tuple[Node, ...]:
        return tuple(variable for variable in self.variables if not isinstance(variable, Factor))


def expand(
    formula: Formula, resolve: Callable[[str], str], categorical: Collection[str], others: Sequence[str]
) -> tuple[Node, tuple[Term, ...]]:
    """The response and the terms. `others` are the columns that a dot may stand for."""
    expander = _Expander(formula.text, resolve, categorical)
    response = expander.arithmetic(formula.response)
    if not column_names(response):
        raise expander.fault("The response must use a column.", response)
    expander.others = [name for name in others if name not in column_names(response)]
    found = sorted(expander.terms(formula.predictors, adding=True), key=len)
    if frozenset([response]) in found:
        raise expander.fault("The response cannot also be a predictor.", response)
    if not found and not expander.intercept:
        raise expander.fault("The model has no terms and no intercept.", formula.predictors)
    ordered = [tuple(sorted(term, key=expander.order.__getitem__)) for term in found]
    return response, _code(ordered, expander.intercept)


def _code(terms: Sequence[tuple[Node, ...]], intercept: bool) -> tuple[Term, ...]:
    """A factor loses its reference level where an earlier term already spans the rest of this one."""
    coded = [Term(())] if intercept else []
    earlier: list[set[Node]] = [set()]
    needs_constant = not intercept
    for variables in terms:
        factors = Term(variables).factors
        contrasts = [f for f in factors if any(set(variables) - {f} <= other for other in earlier)]
        if needs_constant and factors:  # The first factor stands in for the intercept.
            contrasts, needs_constant = [f for f in contrasts if f != factors[0]], False
        coded.append(Term(variables, frozenset(contrasts)))
        earlier.append(set(variables))
    return tuple(coded)


class _Expander:
    def __init__(self, text: str, resolve: Callable[[str], str], categorical: Collection[str]) -> None:
        self.text, self.resolve, self.categorical = text, resolve, categorical
        self.others: Sequence[str] = ()
        self.intercept = True
        self.order: dict[Node, int] = {}

    def fault(self, message: str, node: Node) -> FormulaError:
        return FormulaError(message, self.text, node.position)

    def column(self, node: Name | Factor) -> Name | Factor:
        try:
            return replace(node, name=self.resolve(node.name))
        except InputError as error:
            raise self.fault(str(error), node) from None

    def arithmetic(self, node: Node) -> Node:
        """The node with its columns resolved, if it is a computation on numbers."""
        if sum(1 for _ in walk(node)) > MAX_OPERATIONS:
            raise self.fault(f"This expression has more than the limit of {MAX_OPERATIONS} parts.", node)
        match node:
            case Number():
                return node
            case Name():
                return self.column(node)
            case Call(_, argument):
                return replace(node, argument=self.arithmetic(argument))
            case Chain(operands, operators) if ":" not in operators:
                return replace(node, operands=tuple(map(self.arithmetic, operands)))
        raise self.fault("Only numbers, columns, functions and + - * / ^ can stand here.", node)

    def variable(self, node: Node) -> _Terms:
        node = self.column(node) if isinstance(node, Factor) else self.arithmetic(node)
        if not column_names(node):
            raise self.fault("A term must use a column.", node)
        if isinstance(node, Name) and node.name in self.categorical:
            node = Factor(node.name, position=node.position)
        self.order.setdefault(node, len(self.order))
        return {frozenset([node]): None}

    def terms(self, node: Node, adding: bool) -> _Terms:
        match node:
            case Number(0 | 1 as value):
                self.intercept = bool(value) == adding
                return {}
            case Number():
                raise self.fault("Only 0 and 1 can stand alone. Arithmetic goes inside I(...).", node)
            case Dot():
                names = (Name(name, position=node.position) for name in self.others)
                return self.limited((term for name in names for term in self.variable(name)), node)
            case Call("", argument):
                return self.terms(argument, adding)
            case Call("-", argument):
                self.terms(argument, not adding)
                return {}
            case Chain((base, exponent), ("^",)):
                return self.power(self.terms(base, adding), exponent)
            case Chain(operands, operators):
                result = self.terms(operands[0], adding)
                for operator, operand in zip(operators, operands[1:], strict=True):
                    right = self.terms(operand, adding != (operator == "-"))
                    result = self.combine(result, operator, right, operand)
                return result
        return self.variable(node)

    def combine(self, left: _Terms, operator: str, right: _Terms, node: Node) -> _Terms:
        if operator == "/":
            raise self.fault("To divide, write I(a / b). To nest b in a, write a + a:b.", node)
        if operator == "-":
            return {term: None for term in left if term not in right}
        if operator == "+":
            return self.counted(left | right, node)
        if not left or not right:
            raise self.fault("An interaction needs columns. Arithmetic goes inside I(...).", node)
        products = self.limited((a | b for a in left for b in right), node)
        return products if operator == ":" else self.counted(left | right | products, node)

    def power(self, base: _Terms, exponent: Node) -> _Terms:
        if not (isinstance(exponent, Number) and exponent.value >= 1 and exponent.value.is_integer()):
            raise self.fault("The power of a sum of terms is a whole number. Or write I(x^0.5).", exponent)
        if len(base) < 2:  # R would silently fit x, where the user meant its square.
            raise self.fault("Here ^ crosses terms. For a column's power, write I(x^2).", exponent)
        result = base
        for _ in range(min(int(exponent.value), len(base)) - 1):
            result = self.limited((a | b for a in base for b in result), exponent)
        return result

    def limited(self, terms: Iterable[frozenset[Node]], node: Node) -> _Terms:
        result: _Terms = {}
        for term in terms:
            result[term] = None
            self.counted(result, node)
        return result

    def counted(self, terms: _Terms, node: Node) -> _Terms:
        if len(terms) > MAX_COLUMNS:
            raise self.fault(f"The formula expands to more than the limit of {MAX_COLUMNS:,} columns.", node)
        return terms
