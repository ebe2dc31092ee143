"""Experience replay on the trial's device: a ring of transitions, and a way to sample it."""
