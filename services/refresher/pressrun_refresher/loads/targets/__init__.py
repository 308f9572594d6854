"""The only code that writes to a connection: one transaction on a load's target."""
