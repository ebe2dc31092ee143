"""Price bars: their type, the reader and the built-in datasets. Loads no torch."""
