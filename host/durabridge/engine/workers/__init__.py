"""Gets tasks run: `worker.py` finds them, `runner.py` claims them, and `execution.py` sees each run through."""
