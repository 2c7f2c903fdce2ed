"""Everything that needs a GPU, as one unattended queue."""
