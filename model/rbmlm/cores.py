"""The number of threads to start."""


def usable_cores() -> int:
    """Return the number of cores that this process may use, under a container's CPU quota too."""
    import joblib  # slow to import, and most commands start no threads

    return int(joblib.cpu_count())
