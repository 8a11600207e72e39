"""From a repository to committed outputs: discovery, planning and running jobs."""
