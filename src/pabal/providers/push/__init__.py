"""What the FCM and APNs adapters have in common."""
