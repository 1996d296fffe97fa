"""Forecasts of option prices from a panel of daily closes."""
