"""The tools that a client sees: their listing, their schemas and their extra arguments."""
