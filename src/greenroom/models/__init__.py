"""Messages, wire formats, connections and prices."""
