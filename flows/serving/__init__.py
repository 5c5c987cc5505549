"""The endpoint. Each Ray Serve replica speaks HTTP without PyTorch, and owns a process that runs the engine."""
