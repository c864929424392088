"""Pretrained encoders: pinning their files, running them, and caching what their frozen layers compute."""
