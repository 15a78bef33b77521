"""SQL that every engine runs: see `regpipe.queries.steps`."""
