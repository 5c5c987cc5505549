"""Charts, as pure functions. The trade-off chart is in `flows/reports`, where `card show --html` needs it too."""
