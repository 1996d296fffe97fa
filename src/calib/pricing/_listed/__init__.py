"""Listed calls and puts under constant, time-dependent and local volatility."""
