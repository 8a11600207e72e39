"""Takes a repository to committed outputs: it discovers, plans and runs jobs."""
