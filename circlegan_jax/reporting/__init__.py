"""Figures, the report, and the published scores."""
