"""What a part can promise beyond playing single rounds. `declarations.py` says how it makes a promise."""
