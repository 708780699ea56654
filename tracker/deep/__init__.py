"""The `deep` profile: the correlation filter on every frame, and SAM 2.1 on a small crop now and then."""
