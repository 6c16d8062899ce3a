"""What is stored of one task, and how that changes. Start with `header.py`, and then `lifecycle.py`."""
