"""Adapters for vendors, one package each. `vendor` is their interface, `registry` their list."""
