"""Events between services: an outbox at the sender, and an inbox at the consumer."""
