"""Compares methods on equal terms, at any scale. docs/results.md has the protocol and what came out."""
