"""The errors that regpipe raises on purpose, each with its exit code."""


class RegpipeError(Exception):
    """A run failed for a reason other than its input: a full disk, say, or a lost connection."""

    exit_code = 3


class InputError(RegpipeError):
    """The usage, configuration or data is wrong. The message names the cause and the fix."""

    exit_code = 2


class FormulaError(InputError):
    """A fault at one place in a formula, shown with a caret under it."""

    def __init__(self, message: str, formula: str, position: int) -> None:
        start = max(0, position - 50)
        excerpt = "".join(c if c.isprintable() else " " for c in formula[start : position + 25])
        super().__init__(f"{message}\n  {excerpt}\n  {' ' * (position - start)}^")
        self.position = position


class VerificationError(RegpipeError):
    """The results broke an identity that every least squares fit obeys, so none were published."""


class CheckError(RegpipeError):
    """A pipeline's check found rows."""

    exit_code = 1
