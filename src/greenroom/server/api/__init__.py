"""The admin API: each route calls one platform function."""
