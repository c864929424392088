"""What the CLI and the Python API call, besides whole runs."""
