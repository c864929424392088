"""Exported models: what describes them, how they are written, and how they are called."""
