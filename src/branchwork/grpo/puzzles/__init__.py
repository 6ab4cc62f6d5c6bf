"""Grid puzzles: their rules, boards, solvers and generators. Nothing here needs torch."""
