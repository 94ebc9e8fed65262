"""State dicts: their containers, and the published layouts of their keys."""
