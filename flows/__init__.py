"""What users run: one file a stage, over the workspace."""
