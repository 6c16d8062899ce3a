"""What operators see and do, across all owners. It takes any store, and runs no task's code."""
