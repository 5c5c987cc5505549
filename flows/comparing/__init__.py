"""`card compare`: several ways to train, on one budget."""
