"""Who may call and who did what: people, roles, keys, sign-ins and the audit log."""
