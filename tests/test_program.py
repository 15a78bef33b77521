"""Chains of SQL expressions, as Polars runs them on chunks."""

import numpy as np
import polars as pl
import pytest

from regpipe.engines.chunk import Chunk
from regpipe.engines.program import Program


@pytest.mark.parametrize("seed", range(30))
def test_any_chain_gives_what_its_steps_give_one_by_one(seed):
    random = np.random.default_rng(seed)
    values, definitions = {name: random.normal(size=5) for name in "ab"}, {}
    for index in range(12):
        left, right = random.choice(list(values), 2)
        sql = definitions[f"c{index}"] = str(random.choice([left, f"{left} - {right}", f"{left} * 0.5e0 - {right}"]))
        values[f"c{index}"] = eval(sql, dict(values))
    wanted = [*map(str, random.choice(list(values), 3, replace=False)), "c11 * c10"]
    found = Chunk({name: pl.Series(values[name]) for name in "ab"}, 5).computing(Program(definitions.items(), wanted))
    assert [found[sql].to_list() for sql in wanted] == [eval(sql, dict(values)).tolist() for sql in wanted]


def test_a_name_within_a_string_is_text():
    program = Program([("label", "'a'"), ("text", "label || ' it''s a label'")], ["text"])
    assert Chunk({}, 1).computing(program)["text"].item() == "a it's a label"


def test_a_plan_is_not_used_for_other_columns_of_the_same_types():
    program, one, two = Program([], ["a - b"]), pl.Series([1.0]), pl.Series([2.0])
    assert Chunk({"b": two}, 1).computing(program, one.to_frame("a"))["a - b"].item() == -1
    assert Chunk({"a": two}, 1).computing(program, one.to_frame("b"))["a - b"].item() == 1
