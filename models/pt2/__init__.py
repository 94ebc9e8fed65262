"""Files from `torch.export`, read as data. `torch.export.load` unpickles and evaluates text, so it is never used."""
