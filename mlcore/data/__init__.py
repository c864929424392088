"""Everything from a source's bytes to typed, split rows."""
