"""Learning algorithms, each assembled from the parts in `nets` and `replay`."""
