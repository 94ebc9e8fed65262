"""From noise to votes: seeded streams, checked rewrites of the model, and the sampler that feeds a stopping rule."""
