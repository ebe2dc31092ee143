"""Networks as pure functions of weights that live in one flat buffer."""
