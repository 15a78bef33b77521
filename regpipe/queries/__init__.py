"""SQL text from a design and a dialect. Nothing here opens a connection."""
