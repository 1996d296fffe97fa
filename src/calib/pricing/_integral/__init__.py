"""American prices under constant rates and volatility, from the exercise boundary's equation."""
