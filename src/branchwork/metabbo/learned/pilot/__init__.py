"""`pilot`: a policy that chooses among BFGS, CMA-ES and coordinate searches, and decides when to switch."""
