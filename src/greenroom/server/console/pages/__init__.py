"""One module for each page or tab: what it shows, and what its forms do."""
