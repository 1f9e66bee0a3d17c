"""What both services stand on: databases, messaging, the protocol between them, and the web front."""
