"""JSON-RPC, REST and gRPC: what lies between the socket and the handler."""
