"""The blob store: immutable files under slash-separated keys."""
