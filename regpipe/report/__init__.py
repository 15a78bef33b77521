"""report.html. matplotlib and Jinja2 are imported only here."""
