"""Named sizes of experiment: what each changes from the default settings."""

from typing import Any

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "smoke": {
        "data": {"vocab_size": 512},
        "model": {"layers": 2, "width": 32, "heads": 2, "context": 128},
        "train": {"steps": 40, "batch_size": 4},
        "decode": {"compile": False},
        "sweep": {"training_trials": 3, "trials": 4, "trial_share": 0.25, "scored_tokens": 1024, "timing_seconds": 0.1},
    },
    "demo": {
        # Seconds keep the demo's length the same on any machine; epochs keep a short text from being memorised.
        "train": {"max_seconds": 75, "epochs": 6},
    },
    "small": {
        "data": {"vocab_size": 2048},
        "model": {"layers": 6, "width": 384, "heads": 6, "feed_forward": 896},
        "train": {"tokens": 200_000_000, "epochs": 4, "batch_size": 16, "learning_rate": 0.01},
        "sweep": {"head_share": 0.2, "timing_seconds": 2.0},
    },
    "base": {
        "data": {"vocab_size": 16_384},
        "model": {"layers": 12, "width": 768, "heads": 12, "feed_forward": 2048, "context": 1024},
        "train": {"tokens": 2_200_000_000, "epochs": 4, "batch_size": 64, "learning_rate": 0.01},
        "sweep": {"head_share": 0.05, "trial_share": 0.03, "scored_tokens": 262_144, "timing_seconds": 5.0},
    },
    "large": {
        "data": {"vocab_size": 50_368},
        "model": {"layers": 33, "width": 1536, "heads": 24, "feed_forward": 4096, "context": 2048},
        "train": {"tokens": 20_000_000_000, "epochs": 4, "batch_size": 32, "learning_rate": 0.005}
        | {"parallelism": "fsdp", "recompute": True},
        "sweep": {"head_share": 0.02, "trial_share": 0.01, "scored_tokens": 262_144, "timing_seconds": 10.0},
    },
}
