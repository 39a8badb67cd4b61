"""One module for each subcommand. Each defines a Typer `app` and imports heavy modules lazily."""
