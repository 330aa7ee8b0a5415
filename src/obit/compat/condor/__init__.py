"""HTCondor: its commands, and its policies, event log and file transfer."""
