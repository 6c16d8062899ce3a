"""One run of one task: its loop, its replay and its commits. Start with `run.py`."""
