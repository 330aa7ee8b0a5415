"""Starting and stopping attempts: carries out the scheduler's plans through the engines."""
