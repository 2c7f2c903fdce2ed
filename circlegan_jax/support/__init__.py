"""Files, messages, hashing, the process and its devices."""
