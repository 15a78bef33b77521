"""A formula bound to a table: its columns, its cells, and the model fitted to them."""
