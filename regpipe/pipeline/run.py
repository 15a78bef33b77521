"""Running a pipeline's steps in order, or saying what they would do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from regpipe.api import Result, fit, score
from regpipe.design.design import Design
from regpipe.errors import CheckError, InputError
from regpipe.names import listing
from regpipe.options import FitOptions
from regpipe.pipeline.checks import Verdict, check_syntax, run_check
from regpipe.pipeline.file import Step, read_pipeline
from regpipe.plan import plan_fit, plan_score
from regpipe.progress import log
from regpipe.results.folder import amend_run
from regpipe.results.model_file import MODEL_FILE


@dataclass(frozen=True)
class Finished:
    step: Step
    result: Result
    verdicts: Sequence[Verdict]


def run(path: str | Path, variables: Mapping[str, str] | None = None, steps: Sequence[str] = ()) -> dict[str, Result]:
    """Run a pipeline file, or some of its steps. Raises CheckError after a step whose check fails."""
    chosen = read_pipeline(Path(path), variables or {}, [steps] if isinstance(steps, str) else steps)
    return {finished.step.name: finished.result for finished in run_steps(chosen)}


def run_steps(steps: Sequence[Step]) -> Iterator[Finished]:
    for step in steps:
        if step.checks:
            check_syntax(step)
    for step in steps:
        log.info("Step %r", step.name, extra={"step": step.name})
        try:
            result = (fit if isinstance(step.options, FitOptions) else score)(**vars(step.options))
        except InputError as error:
            raise InputError(f"Step {step.name!r}: {error}") from None
        verdicts = [run_check(step, check, result) for check in step.checks]
        if verdicts:
            result.run["checks"] = [verdict.record() for verdict in verdicts]
            amend_run(result.path, result.run)
        yield Finished(step, result, verdicts)
        failed = [verdict.check for verdict in verdicts if not verdict.passed]
        for check in failed:
            if check.severity == "warn":
                log.warning("Check %r of step %r failed.", check.name, step.name, extra={"check": check.name})
        if errors := [check.name for check in failed if check.severity == "error"]:
            raise CheckError(f"Step {step.name!r} failed {listing(errors)}. Its results are in {step.options.out}.")


def plan_steps(steps: Sequence[Step]) -> Iterator[str]:
    designs: dict[Path, Design | None] = {}  # By the folders that earlier steps would write.
    for step in steps:
        check_syntax(step)
        options, design = step.options, None
        try:
            if any(Path(options.source).resolve().is_relative_to(folder) for folder in designs):
                text = f"source:    {options.source}, which an earlier step writes"
            elif isinstance(options, FitOptions):
                text, design = plan_fit(options)
            else:
                model = Path(options.model).resolve()
                text = plan_score(options, designs.get(model.parent if model.name == MODEL_FILE else model))
        except InputError as error:
            raise InputError(f"Step {step.name!r}: {error}") from None
        designs[Path(str(options.out)).resolve()] = design
        checks = (f"\n\n-- Check {check.name!r} ({check.severity})\n{check.sql.strip()}" for check in step.checks)
        yield f"Step {step.name!r}\n{text}{''.join(checks)}\n"
