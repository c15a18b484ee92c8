"""A2A 1.0 and 0.3 over JSON-RPC, as a server."""

import logging
import os

# Runs have their own spans. The SDK reads this when it is imported.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
# It logs each bad request with a traceback and the caller's text. Our faults are logged by us.
logging.getLogger("a2a.server.routes").setLevel(logging.CRITICAL)
logging.getLogger("a2a.compat").setLevel(logging.CRITICAL)
