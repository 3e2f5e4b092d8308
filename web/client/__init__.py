"""The client of the admin API. It is on the CLI's start-up path, so it imports little."""
