"""Holds the learning algorithms, each assembled from parts in `trials.nets` and `trials.replay`."""
