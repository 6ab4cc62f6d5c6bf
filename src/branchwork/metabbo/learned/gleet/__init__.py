"""`gleet`: particle swarm optimization in which attention balances each particle's two pulls.

Ma, Chen, Guo, Ma and Gong (2024), "Auto-configuring exploration-exploitation tradeoff in evolutionary
computation via deep reinforcement learning". Two things differ. Costs are measured from the first best,
not from the optimum. And in training the particles share a random factor on their exploration noise, since
a hundred independent draws always spread alike, and so say little about what sigma should be.
"""
