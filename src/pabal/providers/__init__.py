"""One module a vendor, over one shared HTTP transport."""
