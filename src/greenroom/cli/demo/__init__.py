"""`greenroom demo`: real commands, in a folder of their own, on a scripted model."""
