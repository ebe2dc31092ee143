"""Studies and trials as values: no database, clock or process."""
