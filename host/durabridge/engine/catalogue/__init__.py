"""The functions that an app has registered as tasks."""
