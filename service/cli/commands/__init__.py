"""One module for each command of `keepsight`; `service.cli.main` documents their interface."""
