"""Who may do what: modes, rules, scopes and outbound addresses."""
