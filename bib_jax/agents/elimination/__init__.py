"""Successive elimination, in all its forms.

`agent.py` has its settings. `loop.py` plays it round by round, `leap.py` many loops at a time, and
`relaxation.py` makes its regret differentiable. All three take the rule for dropping an arm from
`scores.py`.
"""
