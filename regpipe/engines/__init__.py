"""Where the passes over the rows run. An engine has a connection, a dialect and a way to publish."""
