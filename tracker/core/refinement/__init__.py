"""A small box regressor, which moves each edge of the filters' box onto the target's outline."""
