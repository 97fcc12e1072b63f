"""Agents whose chances are fixed for a batch, so that the batch is one draw, with a gradient."""
