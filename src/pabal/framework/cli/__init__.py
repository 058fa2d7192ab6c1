"""What every command shares: options, output, errors and the connection to a platform."""
