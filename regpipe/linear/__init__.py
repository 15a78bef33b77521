"""Least squares on sums of products. Arrays have one leading entry per group, so no loop runs over groups."""
