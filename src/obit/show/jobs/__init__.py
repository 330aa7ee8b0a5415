"""Many jobs at once: the table of `obit ls`, the bar of `obit wait`, statistics and metrics."""
