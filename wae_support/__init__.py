"""What every command shares: errors, flags, quiet libraries and safe writing."""
