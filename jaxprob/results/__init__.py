"""What every fit offers: its draws with their labels, a summary, and data for ArviZ."""
