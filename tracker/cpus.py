"""The number of CPU cores that this process may use."""


def count_available_cpus() -> int:
    """Return the number of cores in the process's affinity mask, limited by its container's CPU quota.

    A fractional quota is rounded up. `os.cpu_count()` would return the whole machine's count.
    """
    import loky  # Imported late, since most commands never need it.

    return int(loky.cpu_count())
