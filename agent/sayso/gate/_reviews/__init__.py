"""Opens, authorizes, decides, expires and cancels reviews."""
