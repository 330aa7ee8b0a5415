"""Where a job's output goes, and the helper process that copies it when it must be copied."""
