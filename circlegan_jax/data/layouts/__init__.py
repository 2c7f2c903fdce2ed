"""Which files are a source's images, and what their classes and splits are."""
