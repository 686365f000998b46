"""Named agents: each is a choice of parts and of constants."""
