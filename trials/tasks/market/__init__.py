"""Trading one instrument. `orders` and `features` load no torch."""
