"""The HTTP service: routes, problems, keys and pages. It never imports torch."""
