"""A campaign's record: the events, the append-only log of them, and the state that they add up to."""
