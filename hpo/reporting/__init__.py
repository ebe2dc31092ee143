"""Words and draws results. It only reads."""
