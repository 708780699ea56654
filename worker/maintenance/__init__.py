"""Background maintenance: the sweeper, webhook delivery and metrics."""
