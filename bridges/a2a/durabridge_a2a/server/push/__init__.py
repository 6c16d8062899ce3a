"""Push notifications, which A2A delivers to a client's webhook."""
