"""Pipelines: steps from a TOML file, and checks on their results."""
