"""European prices from a characteristic function."""
