"""The process that a user or a batch system starts: it forks a keeper, and watches it."""
