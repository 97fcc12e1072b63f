"""The least regret that any agent has on average over a prior on the gap, by backward induction.

Either arm is as likely to be the better one. A *value* is the regret still to come, times the chance of z.
Only states in which the first arm has at least as much information as the second are kept, since the others
are their mirror images. Each function returns the regret and the rule that earns it. The regret's gradient in
the prior is that rule's regret at each gap.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import norm

from bib_jax.minimax.grid import Epochs, Grid, between_rows, joint_information

Recursion = Callable[[Grid, Epochs, Array], tuple[Array, Any]]

_ODDS_NODES, _SHARES = 96, 24


def every_round(grid: Grid, epochs: Epochs, prior: Array) -> tuple[Array, dict[str, Array]]:
    """For an agent that learns in every round. It returns the fields of a `BestBoundary`.

    Each arm starts with one pull. After k steps an arm has e^(k · step) times that information. An action
    takes one arm a step further, or as many steps as one pull gives.
    """
    costs, first = grid.costs(prior), epochs.information_after(2) / 2
    step = lax.stop_gradient(jnp.log(epochs.edges[-1] / first)) / grid.steps
    # Node (k₁, k₂) is in row k₁ + k₂ and column (k₁ − k₂) // 2, so a row needs only the rows after it.
    rows, columns = 2 * grid.steps + 1, np.arange(grid.steps // 2 + 1)
    modes = jax.new_ref(jnp.zeros((rows, len(columns), len(grid.z))))

    def value_of_playing(own: Array, other: Array, cost: Array, is_second: bool) -> Array:
        held, others = first * jnp.exp(step * own), first * jnp.exp(step * other)
        jump = jnp.maximum(jnp.round(jnp.log1p(epochs.pull_at(held + others) / held) / step), 1).astype(int)
        more, lead = held * jnp.expm1(step * jump), own + jump - other
        later = modes[jnp.minimum(own + other + jump, rows - 1), jnp.minimum(abs(lead) // 2, columns[-1])]
        growth = lax.stop_gradient(joint_information(held + more, others) / joint_information(held, others))
        afterwards = grid.earlier(grid.mirrored(later, (lead > 0) & is_second), growth)
        return epochs.rounds_for(more, held + others)[:, None] * cost + afterwards

    def solve_row(_: None, row: Array) -> tuple[None, Array]:
        second = jnp.maximum(row // 2 - columns, 0)
        information = first * joint_information(jnp.exp(step * (row - second)), jnp.exp(step * second))
        cost = grid.cost_at(costs, information)
        on_first = value_of_playing(row - second, second, cost, is_second=False)
        on_second = value_of_playing(second, row - second, cost[:, ::-1], is_second=True)
        plays_second = on_second < on_first
        modes[row] = jnp.where(plays_second, on_second, on_first) @ grid.to_modes
        return None, (plays_second.sum(axis=1) - len(grid.z) / 2) * (grid.z[1] - grid.z[0])

    _, boundary = lax.scan(solve_row, None, jnp.arange(rows), reverse=True)
    first_pulls = jnp.minimum(epochs.rounds.sum(), 2) * (prior @ grid.gaps) / 2
    counts = np.arange(grid.steps + 1)
    lead = counts[:, None] - counts
    # Past the horizon the two actions tie, and there the boundary should be 0.
    square = np.sign(lead) * jnp.maximum(boundary, 0)[counts[:, None] + counts, abs(lead) // 2]
    rule = {"boundary": square, "first_information": first, "step": step}
    return first_pulls + jnp.sum(modes[0, 0] @ grid.from_modes), rule


def in_batches(grid: Grid, epochs: Epochs, prior: Array) -> tuple[Array, dict[str, Array]]:
    """For an agent that learns only when it retrains. It returns the fields of a `BestBatches`.

    The first batch is shared evenly. In each later one, an action is the first arm's share. A state has the
    odds log(n₁/n₂), on nodes from 0 to the largest that can be reached by then.
    """
    costs, edges = grid.costs(prior), epochs.edges
    opening = jnp.maximum(jnp.ceil(epochs.rounds[0]), 2)
    least = edges[1] * jnp.floor(opening / 2) / opening
    largest_odds = lax.stop_gradient(jnp.log(edges[1:] / least))
    nodes = np.linspace(0, 1, int(_ODDS_NODES * np.sqrt(grid.fineness)))
    spread = np.linspace(-1, 1, 2 * int(_SHARES * np.sqrt(grid.fineness) / 2) + 1)

    def solve_batch(later: Array, batch: Array) -> tuple[Array, Array]:
        odds, rounds, more = nodes * largest_odds[batch - 1], epochs.rounds[batch], jnp.diff(edges)[batch]
        first, second = (edges[batch] * jax.nn.sigmoid(sign * odds)[:, None] for sign in (1, -1))
        # The shares are dense near a half, and reach down to a small part of what an arm already has.
        shares = jax.nn.sigmoid(3 * spread + largest_odds[batch] * spread**3)
        pulls = jnp.maximum(jnp.ceil(rounds), 1)
        shares = jnp.round(jnp.pad(shares, 1, constant_values=(0, 1)) * pulls) / pulls
        new_first, new_second = first + shares * more, second + (1 - shares) * more
        new_odds, information = jnp.log(new_first / new_second), joint_information(first, second)
        modes = between_rows(later, abs(new_odds) / largest_odds[batch] * (len(nodes) - 1))
        growth = joint_information(new_first, new_second) / information
        cost = grid.cost_at(costs, information)
        values = rounds * (shares[:, None] * cost + (1 - shares[:, None]) * cost[..., ::-1])
        values += grid.earlier(grid.mirrored(modes, new_odds < 0), growth)
        best = values.argmin(axis=1, keepdims=True)
        return jnp.take_along_axis(values, best, axis=1)[:, 0] @ grid.to_modes, shares[best[:, 0]]

    nothing = jnp.zeros((len(nodes), len(grid.z)))
    modes, shares = lax.scan(solve_batch, nothing, jnp.arange(1, len(epochs.rounds)), reverse=True)
    start = between_rows(modes, jnp.log(edges[1] / least - 1) / largest_odds[0] * (len(nodes) - 1))
    rule = {"shares": shares, "largest_odds": largest_odds[:-1], "reach": (3 * grid.z[-1] - grid.z[-2]) / 2}
    return epochs.rounds[0] * (prior @ grid.gaps) / 2 + jnp.sum(start @ grid.from_modes), rule


def seeing_every_round(grid: Grid, epochs: Epochs, prior: Array) -> tuple[Array, None]:
    """Under full feedback a choice teaches nothing, so the best agent follows the leader for any prior.

    The first rounds of an epoch are summed one by one, and the later ones in groups that grow slowly.
    """
    cuts = np.concatenate([np.arange(32), np.geomspace(32, 1e16, int(400 * np.sqrt(grid.fineness)))])
    rounds = jnp.diff(jnp.minimum(cuts, epochs.rounds[:, None]))
    played = cuts[:-1] + jnp.maximum(rounds - 1, 0) / 2
    return _following(grid, prior, rounds, epochs.edges[:-1, None] + played * epochs.pull[:, None]), None


def seeing_in_batches(grid: Grid, epochs: Epochs, prior: Array) -> tuple[Array, None]:
    """The same, for an agent that learns only when it retrains."""
    return _following(grid, prior, epochs.rounds, epochs.edges[:-1]), None


def _following(grid: Grid, prior: Array, rounds: Array, information: Array) -> Array:
    """The regret of following the leader for some `rounds`, in which each arm has this `information`."""
    root = jnp.sqrt(jnp.maximum(information, 1e-100) / 2)
    return jnp.sum(rounds * (norm.cdf(-root[..., None] * grid.gaps) @ (prior * grid.gaps)))
