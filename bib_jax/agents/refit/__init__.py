"""Any model, refitted at each retraining to the rows that have been seen."""
