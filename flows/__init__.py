"""What users run: one file a stage, over the workspace."""

import gc

# Every command and Ray worker would spend a fifth of its imports searching PyTorch's objects for cycles.
gc.set_threshold(50_000)
