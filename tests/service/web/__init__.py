"""A package, so that its tests share one browser through a package-scoped fixture."""
