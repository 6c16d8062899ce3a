"""One call of a tool, for each of the three kinds of client. Start with `calling.py`."""
