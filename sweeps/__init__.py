"""Search spaces, the Ray Tune and Optuna driver, fronts and selection."""
