"""The parts of a tracker: sampling, features, filters and recovery. Importing one loads Numba."""
