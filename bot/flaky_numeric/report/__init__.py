"""A `Report` as JSON, as Markdown and in the terminal; and what is decided from reports alone."""
