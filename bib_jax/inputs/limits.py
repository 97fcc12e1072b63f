"""The sizes beyond which input is refused at once."""

MAX_ARMS = 10_000
MAX_HORIZON = 10**12
MAX_RETRAININGS = 1_000
MAX_RUNS = 10**9
MAX_SWEEP_RUNS = 10**11
MAX_CHECKPOINTS = 10_000
MAX_GRID_POINTS = 100_000
MAX_TABLE_CELLS = 10**8
MAX_FEATURES = 10_000
MAX_FEATURE_CELLS = 10**9
MAX_RESULT_BYTES = 8 * 2**30
MAX_FILE_BYTES = 256 * 2**20
MAX_MAGNITUDE = 1e12
"""Of a mean, a deviation or an increment: squares of these still fit in float32."""
