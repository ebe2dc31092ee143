"""Holds the learning algorithms, each assembled from the parts in `trials.rl`."""
