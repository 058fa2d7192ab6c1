"""What tests and benchmarks share: real services, and ways to wait for them."""
