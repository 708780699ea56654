"""Feature extraction from a window of a frame: sampling, HOG and colour."""
