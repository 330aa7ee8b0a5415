"""Plain data, and its spellings. Imports nothing else of obit's."""
