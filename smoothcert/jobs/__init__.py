"""What a job does, wherever it runs: the runner, the preflight, and one folder for each kind."""
