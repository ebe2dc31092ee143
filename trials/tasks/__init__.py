"""What an agent can be trained on."""
