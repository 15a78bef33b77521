"""Writes the pages that list every option and column, from their definitions. `make docs` runs this."""

from pathlib import Path

import typer

from regpipe.cli.commands import app
from regpipe.glossary import EXTRA_STATISTICS, PREDICTION_CHECKS, TABLES

NOTICE = "<!-- Written by docs/generate.py. Change the definitions in the code, and run `make docs`. -->"
ABOUT = {
    "diagnostics": "From `fit`: every input row, in input order. The kept input columns follow `row_number`.",
    "predictions": "From `score`: every new row, with its kept columns. "
    f"{', '.join(f'`{name}`' for name in PREDICTION_CHECKS)} are there only if the source has the response.",
    "coefficients": "One row per column of the model. A group that was not fitted has none.",
    "models": "One row per group. `press` and the flag counts need the row pass, so `--no-rows` leaves them NULL.",
    "terms": "From `--audit`: one row per term of the formula.",
    "assumptions": "From `--audit`: one row per test. See [the audit](audit.md#assumptions).",
    "calibration": "From `--audit`: one row per tenth of the fitted values.",
    "review": "From `--audit`: the flagged rows most worth a look. The columns of `diagnostics` follow these.",
    "segments": "From `--segment`: one row per segment, the largest `cooks_distance` first.",
}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def columns(meanings):
    return table(
        ["Column", "Meaning"], [[f"`{name}`", text.replace("<term>", "TERM")] for name, text in meanings.items()]
    )


def tables_page():
    parts = [
        "# Tables and columns",
        NOTICE,
        "n is the number of rows in a fit, p its rank and df = n − p. A row has the weight w, the residual e and the\n"
        "leverage h. [The result folder](results.md) has the rules that all tables follow.",
    ]
    for name, meanings in TABLES.items():
        parts += [f"## {name}", ABOUT[name], columns(meanings)]
        if name == "diagnostics":
            parts += ["`--stats` adds any of these:", columns(EXTRA_STATISTICS)]
    return "\n\n".join(parts) + "\n"


def commands_page():
    def rows(parameters):
        def usage(p):
            names = [name for name in p.opts if name.startswith("--")]
            return " ".join([*names, *([] if getattr(p, "is_flag", False) else [p.metavar])])

        return table(["Argument or option", "Meaning"], [[f"`{usage(p)}`", p.help] for p in parameters])

    root = typer.main.get_command(app)
    everywhere = set.intersection(*({p.name for p in command.params} for command in root.commands.values()))
    fit = root.commands["fit"].params
    shared = {p.name for p in fit if p.opts[0].startswith("--")} & {p.name for p in root.commands["score"].params}
    parts = [
        "# Commands and options",
        NOTICE,
        "Results go to standard output, and progress, warnings and errors to standard error. An option that takes\n"
        "columns or names can be repeated, or given a list with commas. `regpipe --version` prints the version.",
        table(
            ["Exit code", "Meaning"],
            [
                ["0", "Done, with or without warnings"],
                ["1", "A pipeline's check failed"],
                ["2", "The usage, configuration or input is wrong"],
                ["3", "Any other failure: a full disk, a lost connection, a signal, or failed self-verification"],
            ],
        ),
    ]
    for name, command in root.commands.items():
        left_out = everywhere | (shared if name in ("fit", "score") else set())
        parts += [f"## regpipe {name}", command.help, rows(p for p in command.params if p.name not in left_out)]
        if name == "score":
            parts += ["## Options of both fit and score", rows(p for p in fit if p.name in shared - everywhere)]
    parts += ["## Options of every command", rows(p for p in fit if p.name in everywhere)]
    return "\n\n".join(parts) + "\n"


PAGES = {"tables.md": tables_page, "commands.md": commands_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page(), "utf-8")
