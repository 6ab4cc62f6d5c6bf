"""A user's agent that shows in its proposals what it was given to learn from."""

from branchwork.agents.sampling import Random


class BestOfEarlier(Random):
    """It proposes the earlier points, best first, and then random ones."""

    ranked = ()

    def learn_from(self, earlier):
        pairs = [pair for each in earlier for pair in zip(each.merits, each.points, strict=True)]
        self.ranked = [point for _, point in sorted(pairs, key=lambda pair: -pair[0])]

    def _propose(self, context):
        if self._number < len(self.ranked):
            return self.ranked[self._number], {}
        return super()._propose(context)[0], {}
