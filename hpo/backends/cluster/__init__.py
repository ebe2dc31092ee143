"""The back end of many machines, on a Ray cluster that its operator has started."""
