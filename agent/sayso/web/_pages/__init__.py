"""The HTML pages. Each renders data from the API and changes no state."""
