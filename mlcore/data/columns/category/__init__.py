"""Categories: values that are only the same or different."""
