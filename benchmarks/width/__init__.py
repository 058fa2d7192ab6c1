"""Every feature, through the interface that its users call, small and large."""
