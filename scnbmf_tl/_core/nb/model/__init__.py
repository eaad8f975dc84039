"""What the count model assumes. Nothing here loops over cells or knows about devices."""
