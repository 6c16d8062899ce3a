"""What a task's function can call. `context.py` is `ctx`, and the other modules carry its calls out."""
