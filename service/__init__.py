"""The front doors: routes, the web page, the client and the command line."""
