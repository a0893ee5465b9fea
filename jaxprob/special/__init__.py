"""Special functions in log space, with derivatives that stay finite at the edges."""
