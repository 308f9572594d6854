"""gRPC: serving, calling, and the conventions of the API."""
