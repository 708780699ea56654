"""Starting and supervising the service's processes."""
