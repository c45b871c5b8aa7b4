"""Rendering of results and traces as plain text, and as Markdown with pictures."""
