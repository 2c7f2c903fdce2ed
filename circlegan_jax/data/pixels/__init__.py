"""From image files and arrays to the pixels that a run trains on."""
