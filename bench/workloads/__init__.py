"""Each workload times one question, and returns the rows of its table in the report."""
