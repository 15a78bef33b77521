"""Files, databases and frames, as typed tables that can be read in batches any number of times."""
