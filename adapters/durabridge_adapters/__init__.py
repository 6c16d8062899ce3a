"""Work that you already have, served durably: the agents of frameworks, and the workflows of other engines."""
