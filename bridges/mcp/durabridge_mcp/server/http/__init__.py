"""Streamable HTTP: what lies between the socket and the SDK's server."""
