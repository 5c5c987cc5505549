class Stopped(Exception):
    """Training was asked to stop, and has written its checkpoint."""
