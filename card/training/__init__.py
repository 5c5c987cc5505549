CHECKPOINT_FILE = "checkpoint.pt"
