"""Statistical forecasts as members of a blend. The transform graph makes them, so they have nothing to learn."""
