"""Feature extractors, and the metrics computed from their features."""
