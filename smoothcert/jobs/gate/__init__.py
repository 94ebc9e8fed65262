"""The `gate` job: pass or fail a release, with as few draws as that takes."""
