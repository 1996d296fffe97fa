"""The floating-strike lookback put."""
