"""Where trials run. Workers never connect to the database."""
