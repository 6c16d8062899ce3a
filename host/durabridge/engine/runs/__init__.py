"""One run of one task. `replay.py` explains the idea, `phases.py` decides what happens next, and `run.py` does it."""
