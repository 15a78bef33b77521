"""Filling in ${NAME}. In SQL a value stays one value, whatever it holds."""

import re
from collections.abc import Mapping

from regpipe.errors import InputError

_VARIABLE = r"\$(\$?)\{([^{}]*)\}"
_NUMBER = r"\d+(\.\d*)?([eE][-+]?\d+)?"
_ESCAPED_STRING = r"'(?:[^'\\]|\\.|'')*'"


def fill(text: str, values: Mapping[str, str], quote: str = "", backslashes: bool = False) -> str:
    """The text with its variables replaced, escaped for standing between `quote`s. $${ gives a plain ${."""

    def value(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in values:
            raise InputError(f"${{{match[2]}}} is not set. Pass --set {match[2]}=VALUE, or set it in the environment.")
        if backslashes:
            return values[match[2]].replace("\\", "\\\\").replace(quote, "\\" + quote)
        return values[match[2]].replace(quote, quote * 2)

    return re.sub(_VARIABLE, value, text)


def fill_sql(sql: str, values: Mapping[str, str], is_spark: bool) -> str:
    """Inside quotes a value is escaped. Outside them it is a number, or else becomes a string."""
    strings = rf"""{_ESCAPED_STRING}|"(?:[^"\\]|\\.)*" """ if is_spark else rf"\b[eE]{_ESCAPED_STRING}"
    tokens = re.compile(
        rf"""(?P<comment>--[^\n]*|/\*.*?\*/) | (?P<escaped>{strings}) | (?P<quoted>'[^']*'|"[^"]*"|`[^`]*`)
           | (?P<variable>{_VARIABLE}) | (?P<dollars>(?P<tag>\$\w*\$).*?(?P=tag))""",
        re.VERBOSE | re.DOTALL,
    )

    def replaced(token: re.Match[str]) -> str:
        text = token[0]
        if token["escaped"] or token["quoted"]:
            return fill(text, values, text[-1], backslashes=bool(token["escaped"]))
        if token["dollars"] and re.search(_VARIABLE, text):
            raise InputError("A variable cannot stand in a dollar-quoted string. Use single quotes.")
        if not token["variable"] or text.startswith("$$"):
            return text
        value = fill(text, values)
        if re.fullmatch(f"-?{_NUMBER}", value):
            return f"({value})" if value.startswith("-") else value
        return fill(f"'{text}'", values, "'", is_spark)

    return tokens.sub(replaced, sql)
