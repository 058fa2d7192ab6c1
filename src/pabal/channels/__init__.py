"""The ways to reach a person, one module each. `registry` lists them."""
