"""One reader for each kind of sample file."""
