"""The sequence of a fit and of a scoring run, on any engine."""
