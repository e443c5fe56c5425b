"""The config: its YAML file, schema, overrides and sweeps."""
