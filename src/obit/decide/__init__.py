"""Decisions: functions from state and event to actions, with no I/O and no clock."""
