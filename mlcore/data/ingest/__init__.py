"""Typed shards, their summaries, and the split."""
