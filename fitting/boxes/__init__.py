"""Training the box regressor, `tracker/core/refinement`."""
