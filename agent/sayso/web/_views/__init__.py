"""View models and HTML rendering."""
