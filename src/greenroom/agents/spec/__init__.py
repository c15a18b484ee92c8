"""The YAML spec: its schema, the files that hold specs, and the bundles they are frozen into."""
