"""Hugging Face image classifiers: timm's ResNets, and those of Transformers. No code of a repository is run."""
