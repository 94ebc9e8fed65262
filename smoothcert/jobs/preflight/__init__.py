"""The checks that stop a wrong set-up before the long run."""
