"""`gleet`: particle swarm optimization in which attention balances each particle's two pulls.

Ma, Chen, Guo, Ma and Gong (2024), "Auto-configuring exploration-exploitation tradeoff in evolutionary
computation via deep reinforcement learning".
"""
