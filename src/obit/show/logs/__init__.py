"""Finds and reads what a queued job wrote, and renders it for a terminal or a page."""
