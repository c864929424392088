"""Exported models: how they are written, and every way to call one."""
