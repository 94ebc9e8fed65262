"""The queue's consumers: the supervisor, its compute process, and the service that `serve` runs."""
