"""Processes that work beside a keeper, started only when a job needs them."""
