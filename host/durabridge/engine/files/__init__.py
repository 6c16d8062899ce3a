"""Files that clients send and tasks make: their bytes, their uploads, and the `File` parameter."""
