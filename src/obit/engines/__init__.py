"""Engines that hand the queue's attempts to a cluster's scheduler."""
