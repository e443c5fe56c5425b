"""The plugin API: the hooks, the registry, and the base class of each kind of component."""
