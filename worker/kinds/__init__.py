"""One module for each job kind, named as the kind is, with a `KIND` of three functions."""
