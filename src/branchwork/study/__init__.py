"""Ask and tell on a ledger: who proposes, the gate, early stopping and the winner. It runs no workload."""
