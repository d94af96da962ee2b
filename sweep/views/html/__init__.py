"""report.html: one file, with no script and no outside request."""
