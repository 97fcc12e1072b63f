"""The least worst-case regret that any agent can have on two Gaussian arms."""
