"""`greenroom acp`: the terminal's session, served to editors."""
