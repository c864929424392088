"""Reads source files, in any format and form."""
