"""Many runs, trained and scored alike, and their table."""
