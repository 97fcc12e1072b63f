"""Each wrapper as a plain Python object that follows its docstring, and shares no code with the package."""

import math
from typing import NamedTuple

import numpy as np

ARMS, HORIZON, SIGMA, DEFAULT = 3, 150, 0.1, 0.5
GROWTH, DELAY, WINDOW, DISCOUNT, ALLOWED_LOSS = 0.3, 7, 25, 0.9, 0.22


class Now(NamedTuple):
    """The round on an agent's clock, the rounds until a retraining is due, and how many there have been."""

    round: float
    until_due: float
    retrainings: int


class Row(NamedTuple):
    arm: int
    reward: float
    round: int


class UCB:
    """Arms that it has not seen take turns, so it never has a tie."""

    delay, in_hold = 0, False

    def __init__(self):
        self.rows, self.weight = [], lambda age: 1

    def act(self, now, lengths=None):
        def index(arm):
            own = [
                (self.weight(age), row.reward) for age, row in enumerate(self.rows[::-1]) if row.arm == arm
            ]
            count = sum(weight for weight, _ in own)
            if not count:
                return 100 + (math.floor(now.round) + arm) % ARMS
            mean = sum(weight * reward for weight, reward in own) / count
            return mean + math.sqrt(0.5 * math.log(now.round) / count)

        return max(range(ARMS), key=index)

    def update(self, row):
        self.rows.append(row)

    def retrain(self, round):
        pass


class Targeted:
    """On arms that no retraining changes, it only passes everything on."""

    def __init__(self, make):
        self.make, self.inner = make, make()

    delay = property(lambda self: self.inner.delay)
    in_hold = property(lambda self: self.inner.in_hold)

    def act(self, now, lengths=None):
        return self.inner.act(now, lengths)

    def update(self, row):
        self.inner.update(row)

    def retrain(self, round):
        self.inner.retrain(round)


class SlidingWindow(Targeted):
    def act(self, now, lengths=None):
        self.inner.weight = lambda age: age < WINDOW
        return self.inner.act(now._replace(round=min(now.round, WINDOW)))


class Discounted(Targeted):
    def act(self, now, lengths=None):
        self.inner.weight = lambda age: DISCOUNT**age
        return self.inner.act(now._replace(round=(1 - DISCOUNT**now.round) / (1 - DISCOUNT)))


class Batched(Targeted):
    def __init__(self, make):
        super().__init__(make)
        self.waiting = []

    def update(self, row):
        self.waiting.append(row)

    def retrain(self, round):
        while self.waiting:
            self.inner.update(self.waiting.pop(0))
        self.inner.retrain(round)


class Delayed(Targeted):
    delay = property(lambda self: DELAY + self.inner.delay)

    def __init__(self, make):
        super().__init__(make)
        self.waiting = []

    def act(self, now, lengths=None):
        self.inner.is_late = True
        return self.inner.act(now)

    def update(self, row):
        self.waiting.append(row)
        if len(self.waiting) > DELAY:
            self.inner.update(self.waiting.pop(0))


class Restart(Targeted):
    before = 0

    def act(self, now, lengths=None):
        return self.inner.act(now._replace(round=now.round - self.before), lengths)

    def update(self, row):
        if row.round > self.before:
            self.inner.update(row._replace(round=row.round - self.before))

    def retrain(self, round):
        self.before, self.inner = round - 1, self.make()
        self.inner.retrain(1)


class Exploring(Targeted):
    def act(self, now, lengths=None):
        share = math.sqrt((now.retrainings + 1) * ARMS * math.log(HORIZON) / HORIZON)
        arm, turn = self.inner.act(now), now.round % max(int(ARMS / share), ARMS)
        return turn if turn < ARMS else arm


class Hold(Targeted):
    is_late = False
    in_hold = property(lambda self: self.left > 0)

    def __init__(self, make):
        super().__init__(make)
        self.left, self.counts, self.waiting = 0, np.zeros(ARMS), []

    def act(self, now, lengths=None):
        if not self.left:
            lengths = np.maximum(np.minimum(np.floor(GROWTH * self.counts + 1e-9), now.until_due), 1)
            self.arm = self.inner.act(now, lengths)
            self.left = lengths[self.arm]
        self.left -= 1
        return self.arm

    def update(self, row):
        if self.waiting and row.arm != self.waiting[0].arm:
            self.deliver()
        self.waiting.append(row)
        if self.is_late or not self.left:
            self.deliver()

    def deliver(self):
        while self.waiting:
            self.counts[self.waiting[0].arm] += 1
            self.inner.update(self.waiting.pop(0))

    def retrain(self, round):
        self.deliver()
        self.left, self.counts = 0, np.zeros(ARMS)
        self.inner.retrain(round)


class SafePlay(Targeted):
    is_late = False
    in_hold = property(lambda self: self.free and self.inner.in_hold)

    def __init__(self, make):
        super().__init__(make)
        self.rows, self.pending, self.clock, self.free = [], [], 1, True

    def permits(self, round, arm, rounds):
        certain = sum(DEFAULT for _, free, _ in self.pending if not free)
        return sum(row.reward for row in self.rows) + certain >= (1 - ALLOWED_LOSS) * DEFAULT * round

    def act(self, now, lengths=None):
        paused = dict(vars(self.inner))
        arm = self.inner.act(now._replace(round=self.clock), lengths)
        self.free = self.permits(now.round, arm, 1 if lengths is None else lengths[arm])
        if not self.free:
            self.inner.__dict__, arm = paused, 0
        if self.is_late:
            self.pending.append((arm, self.free, self.clock))
            self.clock += self.free
        return arm

    def update(self, row):
        self.rows.append(row)
        _, free, clock = self.pending.pop(0) if self.is_late else (row.arm, self.free, self.clock)
        if free:
            self.inner.update(row._replace(round=clock))
            self.clock += not self.is_late

    def retrain(self, round):
        self.inner.retrain(self.clock)


class ConservativeGuard(SafePlay):
    def permits(self, round, arm, rounds):
        rewards = [[row.reward for row in self.rows if row.arm == one] for one in range(ARMS)]
        width = SIGMA * math.sqrt(2 * math.log(4 * ARMS * HORIZON**2))
        lower = [max(np.mean(own) - width / math.sqrt(len(own)), 0) if own else 0 for own in rewards]
        lower[0], explored = DEFAULT, [row.reward for row in self.rows if row.arm]
        by_arms = sum(len(rewards[one]) * lower[one] for one in range(1, ARMS))
        together = sum(explored) - 1.5 * SIGMA * math.sqrt(len(explored) * math.log(128 * HORIZON))
        earned = (
            DEFAULT * len(rewards[0]) + max(by_arms, together) + sum(lower[one] for one, *_ in self.pending)
        )
        return arm == 0 or all(
            earned + more * lower[arm] >= (1 - ALLOWED_LOSS) * DEFAULT * (round + more - 1)
            for more in (1, rounds)
        )


def replayed(agent, rewards, times=None, rows_for_a_retraining=None):
    """The arms and the retraining times of a run that meets these rewards, under two `times` or a rule."""
    arms, done, rows, due = [], [], 0, times[0] if times else HORIZON + 1
    for round in range(1, HORIZON + 1):
        if round >= due and len(done) < 2:
            agent.retrain(round)
            done, rows = [*done, round], 0
            due = times[1] if times and len(done) == 1 else HORIZON + 1
        arms.append(agent.act(Now(round, due - round, len(done))))
        agent.update(Row(arms[-1], rewards[round - 1], round))
        rows += round > agent.delay
        if not times and rows >= rows_for_a_retraining and not agent.in_hold and len(done) < 2:
            due = round + 1
    return arms, done
