"""What a worker does besides running tasks: errands, webhooks, retention, and watching the clock."""
