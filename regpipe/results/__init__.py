"""The result folder: publishing it whole, its files' formats, and SQL over its tables."""
