"""Decoded images on disk: prepared data, and the cache."""
