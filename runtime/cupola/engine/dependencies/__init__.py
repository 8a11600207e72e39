"""What a job's result depends on besides its inputs: code, values, files and the environment."""
