"""Each model's time step, paths built from it, and least-squares Monte Carlo on them."""
