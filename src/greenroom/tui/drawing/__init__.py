"""Pure functions from state to rows of the screen."""
