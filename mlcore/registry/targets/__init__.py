"""The places that serve the live version. `pipeline/targets.py` lists them, and has them follow the log."""
