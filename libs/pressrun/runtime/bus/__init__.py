"""The bus: named work queues with at-least-once delivery."""
