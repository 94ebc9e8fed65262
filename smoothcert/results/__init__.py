"""What follows from a finished job's rows: certified accuracy, the gate, comparisons, `verify`, and their wording."""
