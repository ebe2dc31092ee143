"""Holds price bars and baskets of them, and checks them for what could mislead a study."""
