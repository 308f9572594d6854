"""The delivery service: recipients, deliveries and their attempts."""
