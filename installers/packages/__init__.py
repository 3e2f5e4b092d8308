"""Building the installers from a checkout. `bin/package` runs this, and no daemon or command imports it."""
