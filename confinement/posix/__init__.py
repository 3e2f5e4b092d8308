"""What the back ends for Linux and macOS share."""
