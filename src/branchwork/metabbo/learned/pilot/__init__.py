"""`pilot`: a policy that flies CMA-ES, BFGS and a coordinate sweep, and decides when to change."""
