"""Rainbow DQN. Each part is chosen by a dimension; `agent` puts them together."""
