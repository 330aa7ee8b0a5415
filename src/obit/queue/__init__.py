"""The queue of one machine: its daemon, store, protocol and client."""
