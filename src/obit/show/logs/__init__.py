"""Finds and reads what a queued job wrote, and renders it for a terminal or a page.

There is one renderer. `canvas` sorts a log's bytes into rows as the cursor moves, `line` makes a
row into safe text, and `colours` styles that with rich. Nothing else in a log has any effect.
"""
