"""What some lessons need beyond the base install: packages, a language model, a server."""
