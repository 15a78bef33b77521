"""The rows of a pass: from a source's columns, through features and a projection, to statistics."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from regpipe.design.design import Design
from regpipe.design.layout import Feature, Layout
from regpipe.design.projection import Projection
from regpipe.design.schema import Column
from regpipe.formula.syntax import Call, Chain, Name, Node, Number
from regpipe.limits import LARGEST_VALUE
from regpipe.queries.dialects import Dialect, number
from regpipe.queries.steps import PREVIOUS, Step, adding, select_list, steps


@dataclass(frozen=True)
class Rows:
    """A description of a relation, which any engine can run."""

    design: Design
    layout: Layout | None = None  # Adds the features u1, u2, ..., group_id and cell_id.
    projection: Projection | None = None
    statistics: Sequence[Step] = ()
    keep: Sequence[Column] = ()
    more_keys: Sequence[str] = ()
    keys_only: bool = False
    scoring: bool = False  # The response is optional.
    head: int | None = None
    sample: float = 1
    only: str | None = None  # A condition on the statistics.

    @cached_property
    def features(self) -> Sequence[Feature]:
        if self.layout:
            return self.layout.features
        products = dict.fromkeys(term.numeric for term in self.design.terms if term.numeric)
        return [Feature(), *map(Feature, products)]

    @cached_property
    def feature_names(self) -> list[str]:
        """All but the first feature, which is 1."""
        return [f"u{index}" for index in range(1, len(self.features))]

    @property
    def keys(self) -> Sequence[str]:
        return list(dict.fromkeys([*self.design.keys, *self.more_keys]))

    @property
    def numbers(self) -> Sequence[str]:
        return () if self.keys_only else self.design.numbers

    @property
    def source_columns(self) -> list[Column]:
        used = (self.design.columns[name] for name in (*self.numbers, *self.keys))
        return list({column.position: column for column in (*self.keep, *used)}.values())


def kept(column: Column) -> str:
    return f"c{column.position}"


def expression(node: Node, design: Design, dialect: Dialect) -> str:
    match node:
        case Number(value):
            return dialect.constant(value)
        case Name(name):
            return design.number(name)
        case Call("" | "I", argument):
            return expression(argument, design, dialect)
        case Call(function, argument):
            return dialect.apply("negate" if function == "-" else function, expression(argument, design, dialect))
        case Chain(operands, operators):
            result, *rest = (expression(operand, design, dialect) for operand in operands)
            for operator, operand in zip(operators, rest, strict=True):
                result = dialect.apply(operator, result, operand)
            return result
    raise TypeError(f"{node} is not arithmetic")


def joined(operator: str, parts: Sequence[str], empty: str) -> str:
    """The parts joined by an operator, in a tree shallow enough for any engine's parser."""
    if len(parts) <= 24:
        return f" {operator} ".join(parts) or empty
    middle = len(parts) // 2
    return f"({joined(operator, parts[:middle], empty)}) {operator} ({joined(operator, parts[middle:], empty)})"


def input_columns(rows: Rows, dialect: Dialect) -> dict[str, str]:
    design, as_key = rows.design, dialect.as_sought_key if rows.scoring else dialect.as_key
    return {
        **{kept(column): dialect.reference(column) for column in rows.keep},
        **{design.number(name): dialect.as_number(design.columns[name]) for name in rows.numbers},
        **{design.key(name): as_key(design.columns[name]) for name in rows.keys},
    }


def computed_features(rows: Rows, dialect: Dialect) -> dict[str, str]:
    design = rows.design
    features = zip(rows.feature_names, rows.features[1:], strict=True)
    response = expression(design.response, design, dialect) if design.response else dialect.constant(float("nan"))
    return {
        **{name: _feature(feature, design, dialect) for name, feature in features},
        "given_response": response,
        "given_weight": dialect.flush(design.number(design.weights)) if design.weights else dialect.constant(1),
    }


def screening_steps(rows: Rows, dialect: Dialect, doubtful: Container[str] | None = None) -> list[Step]:
    """Only the `doubtful` columns are tested, if the others are known to be present and finite."""
    design, largest = rows.design, number(LARGEST_VALUE)

    def tests(template: str, names: Iterable[str]) -> list[str]:
        return [template.format(name) for name in names if doubtful is None or name in doubtful]

    numeric = [name for name, feature in zip(rows.feature_names, rows.features[1:], strict=True) if feature.numeric]
    predictors = [
        *map(design.number, design.numeric_predictors),
        *(design.key(f.name) for f in design.factors),
    ]
    others = [design.number(name) for name in design.responses if not rows.scoring]
    others += [design.number(design.weights)] if design.weights else []
    others += [design.key(design.cluster)] if design.cluster else []
    is_finite = f"ABS({{}}) < {largest}"
    return steps(
        "screen",
        largest=largest,
        lacks_predictor=joined("OR", tests("{} IS NULL", predictors), "FALSE"),
        lacks_other=joined("OR", tests("{} IS NULL", others), "FALSE"),
        predictors_are_finite=joined("AND", tests(is_finite, numeric), "TRUE"),
        response_is_finite=joined("AND", tests(is_finite, ["given_response"]), "TRUE"),
        flushed_response=dialect.flush("given_response"),
        has_response="TRUE" if rows.scoring else "COALESCE(response_is_finite, FALSE)",
    )


def design_steps(rows: Rows, dialect: Dialect, passed: Sequence[str] = ()) -> list[Step]:
    """The steps up to the projection. `passed` are select list entries that go through them unchanged."""
    inputs = input_columns(rows, dialect)
    entries = ",\n    ".join(filter(None, [*passed, select_list(inputs)]))
    first = Step("inputs", f"SELECT\n    {entries}\nFROM {PREVIOUS} AS source", inputs)
    if rows.keys_only:
        return [first]
    return [first, adding("features", computed_features(rows, dialect)), *screening_steps(rows, dialect)]


def _feature(feature: Feature, design: Design, dialect: Dialect) -> str:
    parts = [expression(node, design, dialect) for node in feature.numeric] or [dialect.constant(1)]
    product = reduce(lambda left, right: dialect.apply("*", left, right), parts)
    if not feature.indicators:
        return product
    tests = " AND ".join(f"{design.key(name)} = {dialect.literal(value)}" for name, value in feature.indicators)
    # Multiplying keeps a value that is not finite so, whichever level the row has.
    indicator = f"CASE WHEN {tests} THEN {dialect.constant(1)} ELSE 0 END"
    return f"{product} * {indicator}" if feature.numeric else indicator
