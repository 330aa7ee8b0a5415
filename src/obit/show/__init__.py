"""Reports and jobs, put into words for people."""
